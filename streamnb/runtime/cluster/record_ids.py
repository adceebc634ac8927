"""Which event each record is about."""

from streamnb.model.model import Model
from streamnb.pipeline.decode import decode
from streamnb.pipeline.ledger import read_keys
from streamnb.records import Batch, Record


def record_ids(records: list[Record], model: Model) -> list[str]:
    """Each record's id as the ledger will read it, or "" if it has none. No record makes this raise."""
    return read_keys(decode(Batch.of(records), model), model.spec.events.id, {})
