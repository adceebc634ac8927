"""Giving a single worker's pipeline its casebook."""

from streamnb.pipeline.cases.clerk import Clerk
from streamnb.pipeline.pipeline import Pipeline
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.status import Status


def keep_cases(pipeline: Pipeline, store: SqliteLedger, status: Status) -> None:
    """Keep it whether or not a page is served, since a later run may serve one."""
    status.casebook = store.casebook(pipeline.ledger.window) if pipeline.ledger else None
    if status.casebook:
        pipeline.clerk = Clerk(pipeline.codec, pipeline.model, status.casebook.file)
