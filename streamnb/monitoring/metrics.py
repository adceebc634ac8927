"""Prometheus metrics, made at each scrape from the loop's last summary."""

from collections.abc import Iterator, Mapping
from typing import Any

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


def _metric(name: str, meaning: str, values: Any, *labels: str) -> Metric:
    """`values` is a number, or a mapping from label values to numbers. None gives no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"streamnb_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            family.add_metric(list(map(str, key)) if isinstance(key, tuple) else [key], value)
    return family


class _Metrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        summary = status.summary
        yield _metric(
            "build_info", "The release and the deployment.", {(__version__, status.name): 1}, "version", "name"
        )
        yield _metric("ready", "1 while restored, joined and not failing.", status.is_serving)
        yield _metric("recoveries_total", "Returns to the last checkpoint after an error.", status.activity.recoveries)
        stalled = dict.fromkeys(REASONS, 0.0)
        if stall := status.liveness.stall:
            stalled[stall.reason] = stall.seconds
        yield _metric("stalled_seconds", "Time without progress, under its present reason.", stalled, "reason")
        if summary:
            yield from _throughput(summary)
            yield from _service(summary.activity)
            yield from _model(summary)
            yield from _quality(summary)


def _throughput(summary: Summary) -> Iterator[Metric]:
    counters = summary.activity.counters
    zeros = dict.fromkeys(summary.visible, 0)
    yield _metric("events_total", "Records by what became of them.", counters.outcomes, "outcome")
    yield _metric("rejected_total", "Dead letters by reason.", counters.reasons, "reason")
    yield _metric("predictions_total", "Predictions sent, by likeliest class.", zeros | counters.predictions, "class")
    yield _metric("labels_total", "Labels learned, by class.", zeros | counters.labels, "class")
    yield _metric("alerts_total", "Alerts raised.", counters.alerts)
    missing = dict.fromkeys(summary.features, 0) | counters.missing
    yield _metric("feature_missing_total", "Events with no value for a feature.", missing, "feature")


def _service(activity: Activity) -> Iterator[Metric]:
    yield _metric("consumer_lag_records", "Offsets not yet processed.", activity.lag, "topic", "partition")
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
    sizes, pruned = ({name: pair[i] for name, pair in summary.vocabularies.items()} for i in range(2))
    events, waiting = summary.ledger or (None, None)
    yield _metric("model_labels", "Labels that the model holds.", summary.labels_seen)
    yield _metric("model_bytes", "The model's size, as limits.max_model_bytes counts it.", summary.model_bytes)
    yield _metric("warming_up", "1 until two classes have min_labels labels.", summary.warming_up)
    yield _metric("vocabulary_entries", "Tokens or categories held.", sizes, "feature")
    yield _metric(
        "vocabulary_pruned_total", "Entries pruned for max_features, over the model's life.", pruned, "feature"
    )
    yield _metric("ledger_events", "Events remembered for feedback.", events)
    yield _metric("waiting_labels", "Labels waiting for their event.", waiting)


def _quality(summary: Summary) -> Iterator[Metric]:
    yield _metric("drift_detected_total", "Clear rises in the log loss.", summary.activity.drifts)
    if len(summary.graded.truths):
        figures = scores(summary.graded, summary.classes, summary.positive_class)
        yield _metric("log_loss", "Test-then-train, over recent labels.", figures["log_loss"])
        yield _metric(
            "base_rate_log_loss",
            "The log loss of always predicting those labels' shares.",
            base_rate_loss(summary.graded),
        )
        yield _metric("accuracy_ratio", "Test-then-train, over recent labels.", figures["accuracy"])
        for name in ("precision", "recall"):
            by_class = {label: each[name] for label, each in figures["classes"].items()}
            yield _metric(f"{name}_ratio", "Test-then-train, over recent labels.", by_class, "class")
