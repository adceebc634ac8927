"""Prometheus metrics, made at each scrape from the loop's last summary."""

from collections.abc import Iterator, Mapping
from heapq import nlargest
from operator import itemgetter
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from streamnb import __version__
from streamnb.errors import REJECTIONS
from streamnb.pipeline.health.health_kernel import UNKNOWN
from streamnb.pipeline.join.joined import Repeat
from streamnb.pipeline.quality.sampling import Basis
from streamnb.pipeline.quality.scores import alert_scores, base_rate_loss, scores
from streamnb.worker.activity import LATENCY_BOUNDS, Activity
from streamnb.worker.liveness import REASONS
from streamnb.worker.status import Status
from streamnb.worker.summary import Summary

_FEATURES_REPORTED = 100  # for each of input health's gauges: those with the largest values
_REQUEST_BOUNDS = 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5


def registry(status: Status) -> CollectorRegistry:
    collectors = CollectorRegistry()
    collectors.register(_Metrics(status))
    ProcessCollector(registry=collectors)
    return collectors


class HttpMetrics:
    def __init__(self, collectors: CollectorRegistry) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._requests = Counter(
            "streamnb_http_requests", "Requests to the API.", ["route", "code"], registry=collectors
        )
        self._durations = Histogram(
            "streamnb_http_request_duration_seconds",
            "From a request's headers to its answer.",
            registry=collectors,
            buckets=_REQUEST_BOUNDS,
        )

    def count(self, route: str, code: int, seconds: float) -> None:
        self._requests.labels(route, code).inc()
        self._durations.observe(seconds)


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
        yield _metric("ready", "1 while restored, joined and not failing.", status.is_ready)
        yield _metric("recoveries_total", "Returns to the last checkpoint after an error.", status.activity.recoveries)
        stalled: dict[str, float] = dict.fromkeys(REASONS, 0.0)
        if stall := status.liveness.stall:
            stalled[stall.reason] = stall.seconds
        yield _metric_by("reason", "stalled_seconds", "Time without progress, under its present reason.", stalled)
        if summary:
            yield from _throughput(summary)
            yield from _episodes(summary)
            yield from _service(summary.activity)
            yield from _model(summary)
            yield from _quality(summary)
            yield from _input_health(summary)


def _throughput(summary: Summary) -> Iterator[Metric]:
    counters = summary.activity.counters
    zeros = dict.fromkeys(summary.visible, 0)
    yield _metric_by("outcome", "events_total", "Records by what became of them.", counters.outcomes)
    yield _metric_by(
        "reason", "rejected_total", "Dead letters by reason.", dict.fromkeys(REJECTIONS, 0) | counters.reasons
    )
    repeats = {str(kind): counters.repeats[kind] for kind in Repeat}
    yield _metric_by("kind", "repeats_total", "Records that repeat an earlier one, by how they do.", repeats)
    yield _metric_by(
        "class", "predictions_total", "Predictions sent, by likeliest class.", zeros | counters.predictions
    )
    yield _metric_by("class", "labels_total", "Labels learned, by class.", zeros | counters.labels)
    yield _metric("alerts_total", "Alerts raised.", counters.alerts)
    yield _metric("reviews_total", "Predictions chosen for review.", counters.reviews)
    missing = dict.fromkeys(summary.features, 0) | counters.missing
    yield _metric_by("feature", "feature_missing_total", "Events with no value for a feature.", missing)


def _episodes(summary: Summary) -> Iterator[Metric]:
    kinds = summary.open_episodes
    yield _metric("episodes_open", "Episodes that are open.", kinds.total())
    yield _metric("sensor_episodes_open", "Those of them that are about a stuck or dead sensor.", kinds["sensor"])
    yield _metric("episodes_total", "Episodes opened.", summary.activity.counters.episodes)


def _service(activity: Activity) -> Iterator[Metric]:
    lag = _family("consumer_lag_records", "Offsets not yet processed.", ["topic", "partition"])
    for (topic, partition), offsets in activity.lag.items():
        lag.add_metric([topic, str(partition)], offsets)
    yield lag
    yield _metric("lesson_lag_records", "In a cluster, offsets of the lessons not yet applied.", activity.lesson_lag)
    meaning = "When this process last took in a record; until then, when it started."
    yield _metric("last_event_timestamp_seconds", meaning, activity.last_event_time or activity.start_time)
    yield _metric("last_label_timestamp_seconds", "When this process last took in a label.", activity.last_label_time)
    yield _metric("checkpoint_last_success_timestamp_seconds", "When state was last saved.", activity.checkpoint_time)
    meaning = "In a cluster, the settings whose groups seem to be split over partitions."
    yield _metric("split_groupings", meaning, len(activity.split_groups))
    yield _metric("gaps_total", 'Gaps in the input passed over under on_gap = "continue".', activity.gaps)
    buckets = list(zip([*map(str, LATENCY_BOUNDS), "+Inf"], activity.latencies.cumsum().tolist()))
    meaning = "From a record's timestamp to the commit of its batch."
    yield HistogramMetricFamily("streamnb_event_latency_seconds", meaning, buckets, activity.latency_sum)


def _model(summary: Summary) -> Iterator[Metric]:
    yield _metric("model_labels", "Labels that the model holds.", summary.labels_seen)
    yield _metric("model_bytes", "The model's size, as limits.max_model_bytes counts it.", summary.model_bytes)
    yield _metric("warming_up", "1 until two classes have min_labels labels.", summary.warming_up)
    yield _metric(
        "label_delay_labels", "How many labels lately came between an event and its own.", summary.label_delay
    )
    late = _family("late_class_labels", "Labels of a class that first appeared late.", ["class", "replaces"])
    for each in summary.late_classes:
        late.add_metric([each.name, each.replaces or ""], each.labels)
    yield late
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
    basis, graded, _ = summary.sample
    is_known = basis != "unknown"
    meaning = "1 for how the figures of quality are had: counted, estimated from uneven labels, or unknown."
    yield _metric_by("basis", "quality_basis", meaning, {each: each == basis for each in get_args(Basis)})
    figures = scores(graded, summary.classes, summary.alert_classes)
    recent = "Test-then-train, over recent labels."
    yield _metric("log_loss", recent, figures["log_loss"])
    meaning = "The log loss of always predicting those labels' shares."
    yield _metric("base_rate_log_loss", meaning, base_rate_loss(graded) if is_known else None)
    yield _metric("accuracy_ratio", recent, figures["accuracy"] if is_known else None)
    by_class = figures["classes"].items()
    yield _metric_by("class", "precision_ratio", recent, {name: each["precision"] for name, each in by_class})
    yield _metric_by("class", "recall_ratio", recent, {name: each["recall"] for name, each in by_class if is_known})
    if summary.alert:
        alerts = alert_scores(graded, summary.alert_classes)
        meaning = "Of the alerts that were raised, over recent labels."
        yield _metric("alert_precision_ratio", meaning, alerts["precision"])
        yield _metric("alert_recall_ratio", meaning, alerts["recall"] if is_known else None)
        meaning = "The calibration error of the alert classes' probability, over recent labels."
        yield _metric("alert_calibration_error", meaning, alerts["calibration_error"] if is_known else None)


def _input_health(summary: Summary) -> Iterator[Metric]:
    health = summary.health
    counters = summary.activity.counters
    unknown = health.rates[:, UNKNOWN]
    has_vocabulary = {key.feature for key, blocks in zip(health.keys, unknown["blocks"].tolist()) if blocks > 1}
    unknown_shares = {name: share for name, share in health.worst(unknown["recent"]).items() if name in has_vocabulary}
    by_feature: list[tuple[str, str, Mapping[str, float]]] = [
        ("feature_stuck", "1 while a value that used to vary repeats.", health.worst(health.faults["stuck"])),
        ("feature_shift", "Over 0.25 while its values are unlike its past.", health.worst(health.units["shift"])),
        (
            "feature_missing_more",
            "1 while it is missing more often than before.",
            health.worst(health.faults["missing"]),
        ),
        ("feature_unknown_more", "1 while more of it is unknown than before.", health.worst(health.faults["unknown"])),
        ("feature_unknown_ratio", "The recent share of words or categories that the model lacks.", unknown_shares),
    ]
    for name, meaning, values in by_feature:
        yield _metric_by("feature", name, meaning, dict(nlargest(_FEATURES_REPORTED, values.items(), itemgetter(1))))
    # Every feature has one from the start, since Prometheus cannot see the rise of a counter that appears above zero.
    novel = dict.fromkeys(health.units_of, 0) | counters.novel
    yield _metric_by("feature", "feature_novel_total", "Readings far outside what was seen.", novel)
    yield _metric("novel_events_total", "Events with such a reading.", counters.novel_events)
