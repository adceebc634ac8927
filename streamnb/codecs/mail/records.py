"""Records as documents, where each may be a bare message, JSON with a message in it, or any other JSON."""

import re
from base64 import b64decode

from streamnb.codecs.json_text import parse_documents
from streamnb.codecs.mail.fields import message_fields
from streamnb.errors import EventError, shown
from streamnb.raw_mail import AS_BASE64, AS_TEXT, canonical, is_message, is_surely_mail, message_id
from streamnb.records import Batch
from streamnb.schema.event_settings import ERASE, EventSettings, Limits
from streamnb.schema.events import Document, RowErrors
from streamnb.schema.paths import ABSENT, Unpacker, find

_CARRIED = re.compile(f'"(?:{AS_TEXT}|{AS_BASE64})": ?"'.encode())


def mail_documents(batch: Batch, names: EventSettings, limits: Limits, errors: RowErrors) -> list[Document]:
    """Like `parse_documents`. A message gives its fields, and an id if the user gave none."""
    bare = {row: value for row, value in enumerate(batch.values) if value and is_message(value)}
    documents = parse_documents(
        [None if row in bare else each for row, each in enumerate(batch.values)], limits, errors
    )
    for row, sent in enumerate(documents):
        if row in errors:
            continue
        try:
            message = bare[row] if row in bare else _take_message(sent)
            if message is not None:
                documents[row] = _document(message, sent, batch.record(row).key, names, limits)
        except EventError as error:
            errors[row] = error.with_traceback(None)  # which holds all that was parsed
            documents[row] = {}
    return documents


def holds_mail(batch: Batch) -> bool:
    """Tell whether records are mail, where no config says so."""
    return any(value and (is_surely_mail(value) or _CARRIED.search(value)) for value in batch.values)


def _take_message(sent: Document) -> bytes | None:
    text = sent.pop(AS_TEXT, None)
    encoded = sent.pop(AS_BASE64, None)
    if isinstance(text, str):
        return text.encode(errors="replace")
    if text is not None:
        raise EventError("bad_value", f"{AS_TEXT!r} must be a message as text, not {shown(text)}")
    if encoded is None:
        return None
    try:
        return b64decode("".join(encoded.split()) if isinstance(encoded, str) else "?", validate=True)
    except ValueError:
        raise EventError("bad_value", f"{AS_BASE64!r} must be a message in base64, not {shown(encoded)}") from None


def _document(message: bytes, sent: Document, key: bytes | None, names: EventSettings, limits: Limits) -> Document:
    if len(message) > limits.max_event_bytes:
        raise EventError("too_large", f"the message is over limits.max_event_bytes ({limits.max_event_bytes})")
    message = canonical(message)
    if not message.strip():
        raise EventError("no_features", "the message is empty")
    fields = {} if sent.get(ERASE) is True else message_fields(message, limits.max_event_bytes)
    digest = message_id(message)
    has_id = any(find(sent, name, Unpacker(limits)) not in (ABSENT, None, "") for name in names.id_fields)
    if has_id or (key and key != digest.encode()):  # `send` and the API make the hash the key
        return fields | sent
    return fields | sent | {names.id_field: digest}
