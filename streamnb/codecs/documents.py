"""The first half of decoding: records' bytes to *documents*, which are JSON objects as their producer meant them.

The second half, from documents to events, is the same for every wire format; see `json_events`.
"""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from streamnb.codecs.json_text import Document, parse_documents
from streamnb.errors import EventError
from streamnb.records import Batch
from streamnb.schema.events import RowErrors
from streamnb.schema.settings import Limits


class Documents(NamedTuple):
    """A document holds only what JSON can, within the limits, so that it can be stored and read with no schema."""

    rows: list[Document]  # an empty one for a tombstone, and for a record with an error
    errors: RowErrors
    framed: Collection[int] = ()  # the rows whose bytes are not JSON


class DocumentReader(Protocol):
    def values(self, batch: Batch) -> Documents: ...

    def key(self, key: bytes) -> object:
        """What a framed key holds, or else the same bytes. Raises EventError."""


class JsonReader:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def values(self, batch: Batch) -> Documents:
        errors = {row: EventError(*fault) for row, fault in batch.faults.items()}
        return Documents(parse_documents(batch.values, self._limits, errors), errors)

    def key(self, key: bytes) -> object:
        return key
