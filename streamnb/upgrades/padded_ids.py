"""Format 1 kept the NULs with which a fixed-width id is padded. Today's keys are without them."""

from contextlib import suppress

from streamnb.errors import EventError
from streamnb.schema.decoded import Codec
from streamnb.schema.sources import source_of
from streamnb.schema.values import is_digest, ledger_key


def trimmed_key(codec: Codec, id_field: str, key: str, value: bytes) -> str:
    """Return today's key for the record `value`, which was stored under `key`."""
    if "\0" not in key or source_of(key):
        return key
    with suppress(EventError):
        if is_digest(key):
            identifier = codec.decode_stored([value])[0].get(id_field)
            return ledger_key(identifier, None) if isinstance(identifier, str) and "\0" in identifier else key
        return ledger_key(key, None) if b"\\u0000" in value else ledger_key(None, key.encode())
    return key
