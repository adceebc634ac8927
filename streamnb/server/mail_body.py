"""A request's body as a record, where it may be a mail."""

from collections.abc import Mapping

from streamnb.errors import EventError
from streamnb.raw_mail import as_record, is_message
from streamnb.schema.event_settings import EventSettings

MESSAGE = "message/rfc822"
PARAMETERS = ("id", "label")  # what the user says of a message, which its own headers cannot


def record_of(body: bytes, media_type: str, query: Mapping[str, list[bytes]], names: EventSettings) -> bytes:
    """Raises EventError."""
    given = [name for name in PARAMETERS if name in query]
    if media_type != MESSAGE:
        if given:
            raise EventError("bad_parameter", f"{given[0]} is a parameter only for {MESSAGE}; put it in the JSON")
        if names.unwrap == "mail" and is_message(body):
            raise EventError("bad_json", f"this is not JSON. Send a mail with the header Content-Type: {MESSAGE}")
        return body
    fields = {"id": names.id_field, "label": names.label_field}
    return as_record(body, {fields[name]: _text(name, query[name][0]) for name in given})


def _text(name: str, value: bytes) -> str:
    try:
        if text := value.decode().strip():
            return text
    except UnicodeDecodeError:
        pass
    raise EventError("bad_parameter", f"{name} must be UTF-8 text, and not empty")
