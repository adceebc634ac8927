"""JSON Schema: the text is JSON already, so it only has to be checked."""

import re
from contextlib import suppress

import jsonschema_rs
import orjson

from streamnb.codecs.framed.decoder import PREFIX_BYTES, UnusableSchema, cut_short, mismatch
from streamnb.codecs.json_text import check_limits, loads
from streamnb.errors import EventError, shown
from streamnb.records import RegisteredSchema
from streamnb.schema.settings import Limits

# Producers spell the drafts' addresses in several ways. With none, Confluent's serializers mean draft 7.
_DRAFTS = {
    "draft-04": "http://json-schema.org/draft-04/schema#",
    "draft-06": "http://json-schema.org/draft-06/schema#",
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
    "2020-12": "https://json-schema.org/draft/2020-12/schema",
    "": "http://json-schema.org/draft-07/schema#",
}
_LONGEST_CAUSE = 200
_STRING_OR_NAN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN)', re.DOTALL)


class JsonSchemaDecoder:
    def __init__(self, schema: RegisteredSchema, limits: Limits) -> None:
        self._references = schema.references
        self._limits = limits
        try:
            # With a retriever of our own, a `$ref` never makes the library open a URL or a file.
            # A `format` is only a note in today's drafts, and Confluent's Python serializer does not check it either.
            self._validator = jsonschema_rs.JsonTextValidator(
                _parsed(schema.text), retriever=self._referenced, validate_formats=False, mask="the value"
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise UnusableSchema(str(error).partition("\n")[0]) from None

    def to_json(self, framed: bytes) -> bytes:
        text = framed[PREFIX_BYTES:]
        try:
            if self._validator.is_valid(text):
                return text
        except ValueError:
            pass
        self._examine(framed, text)
        return text

    def _examine(self, framed: bytes, text: bytes) -> None:
        """Raise what is wrong. There may be nothing, since `loads` takes more than strict JSON."""
        check_limits(text, self._limits)
        try:
            # Python's serializer takes NaN and Infinity for numbers, so they are checked as such.
            numbers = _STRING_OR_NAN.sub(lambda match: b"0" if match[1] else match[0], text)
            self._validator.validate(orjson.dumps(loads(numbers, infinity=b"0")))
        except EventError as error:
            raise (cut_short(framed) if _is_unfinished(text) else mismatch(framed, error.message)) from None
        except jsonschema_rs.ValidationError as error:
            place = f"at {shown('.'.join(map(str, error.instance_path)))}, " if error.instance_path else ""
            cause = "".join(filter(str.isprintable, error.message[:_LONGEST_CAUSE]))
            raise mismatch(framed, place + cause) from None
        except ValueError as error:
            raise mismatch(framed, str(error)) from None

    def _referenced(self, address: str) -> dict[str, object]:
        """A reference's name is the `$ref` as it was written, and `address` is that made absolute."""
        for name in sorted(self._references, key=len, reverse=True):
            if f"/{address}".endswith("/" + re.sub(r"^(\.{0,2}/)+|#.*", "", name)):
                return _parsed(self._references[name])
        raise ValueError("it is not among the schema's references")


def _parsed(text: str) -> dict[str, object]:
    schema = orjson.loads(text)
    if not isinstance(schema, dict):
        schema = {"allOf": [schema]}  # true or false
    stated = str(schema.get("$schema"))
    return dict(schema) | {"$schema": next(address for draft, address in _DRAFTS.items() if draft in stated)}


def _is_unfinished(text: bytes) -> bool:
    with suppress(IndexError):
        return text.lstrip()[0] == ord("{") and text.count(b"{") > text.count(b"}")
    return True
