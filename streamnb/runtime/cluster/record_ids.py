"""Which event each record is about."""

from streamnb.codecs.json_events import JsonCodec
from streamnb.model.model import Model
from streamnb.records import Batch


def record_ids(records: Batch, model: Model) -> list[str]:
    """Each record's id as the ledger will read it, or "" if it has none. No record makes this raise."""
    codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
    return [key for batch in records.slices() for key in codec.decode(batch, feedback=True).keys]
