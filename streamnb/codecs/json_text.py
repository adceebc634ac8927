"""JSON text to objects, within the limits on size and depth."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import orjson

from streamnb.compiled import Array, kernel
from streamnb.errors import EventError, shown
from streamnb.schema.event_settings import Limits
from streamnb.schema.events import Document as Document
from streamnb.schema.events import RowErrors
from streamnb.schema.lenient_json import loads as loads


def parse_documents(values: Sequence[bytes | None], limits: Limits, errors: RowErrors) -> list[Document]:
    """One object for each value. A tombstone, or a value with an error, gives an empty one."""
    try:  # nearly every batch is sound as a whole
        whole = cast(Sequence[bytes], values)
        longest = max(map(len, whole), default=0)
        if longest <= limits.max_event_bytes and (longest <= 2 * limits.max_depth or _is_shallow(whole, limits)):
            documents = list(map(orjson.loads, whole))
            if not errors and set(map(type, documents)) <= {dict}:
                return documents
    except (TypeError, orjson.JSONDecodeError):
        pass
    documents = [{} for _ in values]
    for row, value in enumerate(values):
        if value is not None and row not in errors:
            try:
                documents[row] = _parse_document(value, limits)
            except EventError as error:
                errors[row] = error
    return documents


def check_limits(value: bytes, limits: Limits) -> None:
    if len(value) > limits.max_event_bytes:
        raise EventError("too_large", f"the event is over limits.max_event_bytes ({limits.max_event_bytes})")
    if len(value) > 2 * limits.max_depth and not _is_shallow([value], limits):
        raise EventError("too_deep", f"the event is nested deeper than limits.max_depth ({limits.max_depth})")


def _parse_document(value: bytes, limits: Limits) -> Document:
    if value.startswith(b"\0\0") and 5 <= len(value) <= limits.max_event_bytes:
        raise EventError(
            "bad_json",
            f"not JSON, but a schema registry's wire format, with the schema id {int.from_bytes(value[1:5])}. "
            "To read that from Kafka, add a [kafka.schema_registry] table",
        )
    check_limits(value, limits)
    document = loads(value)
    if type(document) is not dict:
        raise EventError("not_an_object", f"an event must be a JSON object, not {shown(document)}")
    return document


def warm_up() -> None:
    _is_shallow([b"{}"], Limits())


def _is_shallow(values: Sequence[bytes], limits: Limits) -> bool:
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    return _deepest(np.frombuffer(b"".join(values), np.uint8), sizes, limits.max_depth) <= limits.max_depth


@kernel
def _deepest(data: Array, sizes: Array, limit: int) -> int:
    """The deepest nesting among those values that have more than `limit` opening brackets at all."""
    deepest = start = 0
    for size in sizes:
        value = data[start : start + size]
        start += size
        brackets = np.int32(0)
        for i in range(len(value)):
            brackets = np.int32(brackets + ((value[i] | 32) == ord("{")))  # setting that bit turns [ into {
        if brackets <= limit:
            continue
        depth = 0
        quoted = escaped = False
        for byte in value:
            if escaped:
                escaped = False
            elif quoted:
                quoted = byte != ord('"')
                escaped = byte == ord("\\")
            else:
                quoted = byte == ord('"')
                depth += int((byte | 32) == ord("{")) - int((byte | 32) == ord("}"))
                deepest = max(deepest, depth)
    return deepest
