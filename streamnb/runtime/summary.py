"""A read-only picture of a running pipeline, for the metrics and the status page."""

from dataclasses import dataclass

from streamnb.model.describe import prior
from streamnb.model.features.counts import Counts
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.quality import Graded
from streamnb.pipeline.settings import AlertSettings
from streamnb.runtime.activity import Activity


@dataclass(frozen=True)
class Summary:
    activity: Activity
    classes: list[str]
    visible: list[str]
    features: list[str]
    labels_seen: int
    warming_up: bool
    graded: Graded
    curve: list[tuple[int, float]]
    focus: int | None
    alert: AlertSettings | None
    vocabularies: dict[str, tuple[int, int]]  # size, and entries pruned
    ledger: tuple[int, int] | None  # events, and labels waiting


def summarise(pipeline: Pipeline, activity: Activity) -> Summary:
    model, ledger = pipeline.model, pipeline.ledger
    return Summary(
        activity.snapshot(),
        list(model.classes.names),
        list(model.visible.values()),
        sorted(model.fields.known),
        model.labels_seen,
        prior(model)[1],
        pipeline.quality.recent(len(model.classes)),
        pipeline.quality.curve(),
        pipeline.focus,
        pipeline.settings.alert,
        {block.features[0].name: (block.size, block.pruned) for block in model.blocks if isinstance(block, Counts)},
        (len(ledger.numbers), len(ledger.waiting)) if ledger else None,
    )
