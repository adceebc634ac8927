"""The keys of CloudEvents, whose ids are only unique within their `source`.

Such a key is the id's own, and then a hash of the source. Its id can be read back, so a label need not name the source.
"""

import hashlib
from functools import lru_cache

SOURCE = "ce_source"  # the field in which an event holds its source, named as Kafka's header is
SEPARATOR = "\x1f"
_HASH_BYTES = 6
_SUFFIX = len(SEPARATOR) + 2 * _HASH_BYTES


def with_source(key: str, source: str) -> str:
    """
    >>> id_of(with_source("17", "/line/1")), id_of("17"), source_of("17")
    ('17', '17', '')
    """
    return key + _suffix(source)


def source_of(key: str) -> str:
    """What stands for the key's source, or "" if it has none."""
    return key[-_SUFFIX:] if len(key) > _SUFFIX and key[-_SUFFIX] == SEPARATOR else ""


def id_of(key: str) -> str:
    """The key without its source."""
    return key.removesuffix(source_of(key))


@lru_cache(256)
def _suffix(source: str) -> str:
    return SEPARATOR + hashlib.blake2b(source.encode(), digest_size=_HASH_BYTES).hexdigest()
