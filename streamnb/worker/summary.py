"""A read-only picture of a running pipeline, for the metrics and the status page."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamnb.model.describe import prior
from streamnb.model.features.base import TableSize
from streamnb.pipeline.health.health_report import HealthReport
from streamnb.pipeline.past.episodes import Kind
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import AlertSettings
from streamnb.pipeline.quality.late_classes import LateClass, late_classes
from streamnb.pipeline.quality.prequential import CurvePoint, Graded, Labeling
from streamnb.pipeline.quality.sampling import Sample, representative
from streamnb.worker.activity import Activity


class LedgerSize(NamedTuple):
    events: int
    waiting_labels: int


@dataclass(frozen=True)
class Summary:
    activity: Activity
    classes: list[str]
    visible: list[str]
    late_classes: list[LateClass]
    features: list[str]
    labels_seen: int
    warming_up: bool
    model_bytes: int
    graded: Graded
    labeling: Labeling
    curve: list[CurvePoint]
    graded_count: int  # since the model began
    label_delay: float
    health: HealthReport
    alert_classes: list[int]
    alert: AlertSettings | None
    vocabularies: dict[str, TableSize]
    ledger: LedgerSize | None
    open_episodes: Counter[Kind]

    @cached_property
    def sample(self) -> Sample:
        """The graded labels, as a picture of the whole stream. Whoever asks works it out, and not the loop."""
        return representative(self.graded, self.labeling, self.alert_classes, self.ledger is not None)


def summarise(pipeline: Pipeline, activity: Activity) -> Summary:
    model = pipeline.model
    ledger = pipeline.ledger
    return Summary(
        activity.snapshot(),
        list(model.classes.names),
        list(model.visible.values()),
        late_classes(model, pipeline.settings.alert),
        sorted(model.fields.known),
        model.labels_seen,
        prior(model).warming_up,
        model.bytes(model.size(), len(model.classes)),
        pipeline.metrics.recent(len(model.classes)),
        pipeline.metrics.labeling,
        pipeline.metrics.curve(),
        pipeline.metrics.graded,
        model.mixer.label_delay,
        pipeline.health.report(),
        pipeline.alert_classes,
        pipeline.settings.alert,
        {each.features[0].name: size for each in model.feature_models if (size := each.table_size())},
        LedgerSize(len(ledger.numbers), len(ledger.waiting) + activity.waiting_labels) if ledger else None,
        pipeline.past.open_episodes(),
    )
