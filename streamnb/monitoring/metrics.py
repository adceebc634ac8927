"""Prometheus metrics, made at each scrape from the loop's last summary."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from streamnb import __version__
from streamnb.pipeline.scores import base_rate_loss, scores
from streamnb.runtime.activity import LATENCY_BOUNDS, Activity
from streamnb.runtime.liveness import REASONS
from streamnb.runtime.status import Status
from streamnb.runtime.summary import Summary


def registry(status: Status) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_Metrics(status))
    ProcessCollector(registry=collectors)
    return collectors


def _family(name: str, meaning: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"streamnb_{name}", meaning, labels=labels)


def _metric(name: str, meaning: str, value: float | None) -> Metric:
    """None gives no sample."""
    family = _family(name, meaning, [])
    if value is not None:
        family.add_metric([], value)
    return family


def _metric_by(label: str, name: str, meaning: str, values: Mapping[str, float | None]) -> Metric:
    """With a sample for each of the label's values that has a number."""
    family = _family(name, meaning, [label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


class _Metrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        summary = status.summary
        build = _family("build_info", "The release and the deployment.", ["version", "name"])
        build.add_metric([__version__, status.name], 1)
        yield build
        yield _metric("ready", "1 while restored, joined and not failing.", status.is_serving)
        yield _metric("recoveries_total", "Returns to the last checkpoint after an error.", status.activity.recoveries)
        stalled: dict[str, float] = dict.fromkeys(REASONS, 0.0)
        if stall := status.liveness.stall:
            stalled[stall.reason] = stall.seconds
        yield _metric_by("reason", "stalled_seconds", "Time without progress, under its present reason.", stalled)
        if summary:
            yield from _throughput(summary)
            yield from _service(summary.activity)
            yield from _model(summary)
            yield from _quality(summary)


def _throughput(summary: Summary) -> Iterator[Metric]:
    counters = summary.activity.counters
    zeros = dict.fromkeys(summary.visible, 0)
    yield _metric_by("outcome", "events_total", "Records by what became of them.", counters.outcomes)
    yield _metric_by("reason", "rejected_total", "Dead letters by reason.", counters.reasons)
    yield _metric_by(
        "class", "predictions_total", "Predictions sent, by likeliest class.", zeros | counters.predictions
    )
    yield _metric_by("class", "labels_total", "Labels learned, by class.", zeros | counters.labels)
    yield _metric("alerts_total", "Alerts raised.", counters.alerts)
    missing = dict.fromkeys(summary.features, 0) | counters.missing
    yield _metric_by("feature", "feature_missing_total", "Events with no value for a feature.", missing)


def _service(activity: Activity) -> Iterator[Metric]:
    lag = _family("consumer_lag_records", "Offsets not yet processed.", ["topic", "partition"])
    for (topic, partition), offsets in activity.lag.items():
        lag.add_metric([topic, str(partition)], offsets)
    yield lag
    yield _metric("lesson_lag_records", "In a cluster, offsets of the lessons not yet applied.", activity.lesson_lag)
    yield _metric("last_label_timestamp_seconds", "When this process last took in a label.", activity.last_label_time)
    yield _metric("checkpoint_last_success_timestamp_seconds", "When state was last saved.", activity.checkpoint_time)
    yield _metric("gaps_total", 'Gaps in the input passed over under on_gap = "continue".', activity.gaps)
    meaning = "In a cluster, labels that reached another worker than their event did."
    yield _metric("misrouted_labels_total", meaning, activity.misrouted_labels)
    buckets = list(zip([*map(str, LATENCY_BOUNDS), "+Inf"], activity.latencies.cumsum().tolist()))
    meaning = "From a record's timestamp to the commit of its batch."
    yield HistogramMetricFamily("streamnb_event_latency_seconds", meaning, buckets, activity.latency_sum)


def _model(summary: Summary) -> Iterator[Metric]:
    yield _metric("model_labels", "Labels that the model holds.", summary.labels_seen)
    yield _metric("model_bytes", "The model's size, as limits.max_model_bytes counts it.", summary.model_bytes)
    yield _metric("warming_up", "1 until two classes have min_labels labels.", summary.warming_up)
    entries = {name: size.entries for name, size in summary.vocabularies.items()}
    yield _metric_by("feature", "vocabulary_entries", "Tokens or categories held.", entries)
    pruned = {name: size.pruned for name, size in summary.vocabularies.items()}
    meaning = "Entries pruned for max_features, over the model's life."
    yield _metric_by("feature", "vocabulary_pruned_total", meaning, pruned)
    ledger = summary.ledger
    yield _metric("ledger_events", "Events remembered for feedback.", ledger.events if ledger else None)
    yield _metric("waiting_labels", "Labels waiting for their event.", ledger.waiting_labels if ledger else None)


def _quality(summary: Summary) -> Iterator[Metric]:
    yield _metric("drift_detected_total", "Clear rises in the log loss.", summary.activity.drifts)
    if not len(summary.graded.truths):
        return
    figures = scores(summary.graded, summary.classes, summary.positive_class)
    recent = "Test-then-train, over recent labels."
    yield _metric("log_loss", recent, figures["log_loss"])
    meaning = "The log loss of always predicting those labels' shares."
    yield _metric("base_rate_log_loss", meaning, base_rate_loss(summary.graded))
    yield _metric("accuracy_ratio", recent, figures["accuracy"])
    by_class = figures["classes"].items()
    yield _metric_by("class", "precision_ratio", recent, {name: each["precision"] for name, each in by_class})
    yield _metric_by("class", "recall_ratio", recent, {name: each["recall"] for name, each in by_class})
