"""An event as the ledger and a cluster's log keep it."""

from typing import NamedTuple, cast

import orjson

from streamnb.schema import lenient_json
from streamnb.schema.events import Changes, Document
from streamnb.schema.packed_history import unpacked


class Stored(NamedTuple):
    """It is the document alone, unless there is more to keep. Then it is a list, which no record can be.

    >>> Stored.of({"weight": 490})._replace(mask=["weight"]).dumps()
    b'[{"weight":490},{},["weight"]]'
    """

    document: Document
    changes: Changes  # see `reading`
    mask: list[str]  # see `MaskedEvent`

    @classmethod
    def of(cls, parsed: object) -> "Stored":
        if isinstance(parsed, list):
            return cls(parsed[0], unpacked(parsed[1]), parsed[2] if len(parsed) > 2 else [])
        return cls(cast(Document, parsed), {}, [])

    @classmethod
    def loads(cls, value: bytes) -> "Stored":
        return cls.of(lenient_json.loads(value))

    def dumps(self) -> bytes:
        parts = [self.document, dict(sorted(self.changes.items())), self.mask]
        return orjson.dumps(parts if self.mask else parts[:2] if self.changes else self.document)
