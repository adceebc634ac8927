"""Giving a single worker's pipeline its casebook."""

from streamnb.pipeline.cases.clerk import Clerk
from streamnb.pipeline.pipeline import Pipeline
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.status import Status


def keep_cases(pipeline: Pipeline, store: SqliteLedger, status: Status) -> None:
    """Keep it whether or not a page is served, since a later run may serve one."""
    status.casebook = store.casebook(pipeline.ledger.window) if pipeline.ledger else None
    if (book := status.casebook) and pipeline.ledger:
        pipeline.clerk = Clerk(pipeline.codec, pipeline.model, pipeline.review, book.file)
        if pipeline.review and not book.seq:  # an earlier release's state has a queue, but no casebook
            book.file(pipeline.clerk.recalled(pipeline.review.queue.items(), pipeline.ledger))
