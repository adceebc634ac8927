"""A file that is one JSON list of events. An item's number, from 1, stands for its line."""

import codecs
from collections.abc import Iterator

import msgspec

from streamnb.errors import InputError
from streamnb.transports.files.chunk import Chunk, FileRecord, in_chunks

MAX_LIST_BYTES = 2**26
_MOST_ITEMS = 2**22  # by their commas. Each takes some fifty bytes in memory, however short it is
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def read_list(blocks: Iterator[bytes], encoding: str, max_event_bytes: int) -> Iterator[Chunk]:
    """Read the list whole. An item that is not valid text is passed on as it is, to be rejected alone."""
    data = bytearray()
    for text in codecs.iterdecode(blocks, encoding, "surrogateescape"):
        data += text.encode(errors="surrogateescape")
        if len(data) > MAX_LIST_BYTES:
            break
    if len(data) > MAX_LIST_BYTES or data.count(b",") > _MOST_ITEMS:
        raise InputError(
            f"this is one JSON list of over {MAX_LIST_BYTES >> 20} MiB or {_MOST_ITEMS:,} values. "
            "`jq -c '.[]'` converts it to one event per line, which may be of any length"
        )
    try:
        items = msgspec.json.decode(data, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this begins as one JSON list, but cannot be read as one ({error})") from None
    lines = (bytes(item).translate(_ON_ONE_LINE) for item in items)
    return in_chunks((FileRecord(number, line, line) for number, line in enumerate(lines, 1)), max_event_bytes)
