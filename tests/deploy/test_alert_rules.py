"""Under promtool, each rule is quiet on a healthy worker, and fires on its own fault."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.support.commands import ROOT
from tests.support.needs import need

RULES_FILE = ROOT / "deploy" / "prometheus" / "alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]}
JOB = {"job": "streamnb"}
WORKER = JOB | {"instance": "a"}
SECOND_WORKER = 'up{instance="b"}'
STARTED = "process_start_time_seconds"
OTHER_DEPLOYMENT = 'up{job="streamnb-other"}'
PREDICTED, JOINED, REJECTED = (f'events_total{{outcome="{name}"}}' for name in ("predicted", "joined", "rejected"))
# Ten hours, a sample a minute. "a+bxn" is promtool's notation for n steps of b from a.
HEALTHY = {
    "ready": "1x600",
    "warming_up": "0x600",
    PREDICTED: "0+6000x600",
    JOINED: "0+600x600",
    REJECTED: "0+6x600",
    'consumer_lag_records{partition="0"}': "50x600",
    "lesson_lag_records": "2x600",
    "checkpoint_last_success_timestamp_seconds": "0+60x600",
    "log_loss": "0.1x600",
    "base_rate_log_loss": "0.4x600",
    "drift_detected_total": "1x600",
    'feature_missing_total{feature="weight"}': "0+60x600",
    'feature_missing_total{feature="usually absent"}': "0+5900x600",
    'stalled_seconds{reason="output"}': "0x600",
    'stalled_seconds{reason="group"}': "0x599 40",
    "last_event_timestamp_seconds": "0+60x600",
    "alerts_total": "0+300x600",
    'rejected_total{reason="bad_json"}': "0+6x600",
    'rejected_total{reason="too_deep"}': "0x600",
    'feature_stuck{feature="weight"}': "0x600",
    'feature_shift{feature="weight"}': "0.02x599 0.3",
    'feature_missing_more{feature="weight"}': "0x600",
    'feature_unknown_more{feature="weight"}': "0x600",
    'feature_novel_total{feature="weight"}': "0x595 1x5",
    "episodes_open": "0x500 1x10 0x88",
    "episodes_total": "0x500 1x99",
    "sensor_episodes_open": "0x600",
    "split_groupings": "0x600",
    "up": "1x600",
    STARTED: "0x600",
}
YOUNG = {STARTED: "_x597 35790x3"}  # whose counters were above zero at its first scrape
WEIGHT = JOB | {"feature": "weight"}
FAULTS = [
    ("StreamnbDown", {"up": "1x590 0x10"}, WORKER),
    ("StreamnbGone", {"up": "1x590 stale"}, JOB),
    ("StreamnbGone", {"up": "1x100 stale", OTHER_DEPLOYMENT: "1x600"}, JOB),
    ("StreamnbGone", {"up": "_x600"}, {}),
    ("StreamnbFewerWorkers", {SECOND_WORKER: "1x580 stale"}, JOB),
    ("StreamnbNoProgress", {'stalled_seconds{reason="output"}': "0x597 60+60x2"}, WORKER | {"reason": "output"}),
    ("StreamnbStalled", {"ready": "1x590 0x10"}, WORKER),
    ("StreamnbStalled", {PREDICTED: "5x600", JOINED: "5x600", REJECTED: "5x600"}, WORKER),
    ("StreamnbLagging", {'consumer_lag_records{partition="0"}': "50x570 50+3000x30"}, WORKER),
    ("StreamnbLessonsLagging", {"lesson_lag_records": "2x590 900x10"}, WORKER),
    ("StreamnbRejectsRising", {REJECTED: "0x570 0+300x30"}, JOB),
    ("StreamnbCheckpointStale", {"checkpoint_last_success_timestamp_seconds": "0+60x580 34800x20"}, JOB),
    ("StreamnbQualityDropped", {"log_loss": "0.1x570 0.25x30"}, WORKER),
    ("StreamnbQualityDropped", {"log_loss": "0.5x600"}, WORKER),
    ("StreamnbDrift", {"drift_detected_total": "1x595 2x5"}, JOB),
    (
        "StreamnbFeatureMissing",
        {'feature_missing_total{feature="weight"}': "0x570 0+6000x30"},
        JOB | {"feature": "weight"},
    ),
    ("StreamnbNewClass", {'late_class_labels{class="dent"}': "_x595 1x5"}, JOB | {"class": "dent"}),
    ("StreamnbLabelsDriedUp", {JOINED: "0+600x100 60000x500"}, JOB),
    ("StreamnbInputStopped", {"last_event_timestamp_seconds": "0+60x500 30000x100"}, JOB),
    ("StreamnbAlertFlood", {"alerts_total": "0x480 0+6000x120", "warming_up": "1x600"}, JOB),
    ("StreamnbStillWarmingUp", {"warming_up": "0x480 1x120"}, JOB),
    ("StreamnbNewRejection", {'rejected_total{reason="too_deep"}': "0x597 40x2"}, JOB | {"reason": "too_deep"}),
    ("StreamnbEpisode", {"episodes_open": "0x500 1x100"}, JOB),
    ("StreamnbEpisode", {"episodes_total": "0x599 1"}, JOB),
    ("StreamnbEpisode", {"episodes_open": "1x500 2x100", "sensor_episodes_open": "1x600"}, JOB),
    ("StreamnbSensorFailed", {"sensor_episodes_open": "0x598 1x1"}, JOB),
    ("StreamnbGroupSplit", {"split_groupings": "1x600"}, JOB),
    ("StreamnbFeatureStuck", {'feature_stuck{feature="weight"}': "0x597 1x3"}, WEIGHT),
    ("StreamnbFeatureShifted", {'feature_shift{feature="weight"}': "0x595 1.4x5"}, WEIGHT),
    ("StreamnbFeatureMissingMore", {'feature_missing_more{feature="weight"}': "0x595 1x5"}, WEIGHT),
    ("StreamnbUnknownValues", {'feature_unknown_more{feature="weight"}': "0x595 1x5"}, WEIGHT),
    ("StreamnbNovelReadings", {'feature_novel_total{feature="weight"}': "0x595 8x5"}, WEIGHT),
    ("StreamnbNovelReadings", YOUNG | {'feature_novel_total{feature="weight"}': "_x597 8x3"}, WEIGHT),
    ("StreamnbDrift", YOUNG | {"drift_detected_total": "_x597 1x3"}, JOB),
    (
        "StreamnbNewRejection",
        YOUNG | {'rejected_total{reason="too_deep"}': "_x597 40x3"},
        JOB | {"reason": "too_deep"},
    ),
]


def selector(name):
    """The series' full name. It is the one worker's, unless its own labels say otherwise."""
    metric = name.partition("{")[0]
    if metric not in ("up", STARTED):
        metric = f"streamnb_{metric}"
    labels = WORKER | dict(re.findall(r'(\w+)="(.*?)"', name))
    return metric + "{" + ",".join(f'{label}="{value}"' for label, value in labels.items()) + "}"


def promtool_test(directory, series, expected, at="10h"):
    checks = [
        {
            "eval_time": at,
            "alertname": name,
            "exp_alerts": [
                {"exp_labels": each | RULES[name]["labels"], "exp_annotations": RULES[name]["annotations"]}
                for each in firing
            ],
        }
        for name, firing in expected.items()
    ]
    inputs = [{"series": selector(name), "values": values} for name, values in series.items()]
    suite = {
        "rule_files": [str(RULES_FILE)],
        "tests": [{"interval": "1m", "input_series": inputs, "alert_rule_test": checks}],
    }
    (directory / "suite.yml").write_text(yaml.safe_dump(suite))
    command = [need(shutil.which("promtool"), "promtool"), "test", "rules", directory / "suite.yml"]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def test_all_are_quiet_on_a_healthy_worker(tmp_path):
    assert "SUCCESS" in promtool_test(tmp_path, HEALTHY, {name: [] for name in RULES})


def test_a_worker_that_is_replaced_under_another_address_raises_nothing(tmp_path):
    replaced = {"up": "1x580 stale", SECOND_WORKER: "_x582 1x18"}
    quiet = {name: [] for name in ("StreamnbDown", "StreamnbGone", "StreamnbFewerWorkers")}
    assert "SUCCESS" in promtool_test(tmp_path, HEALTHY | replaced, quiet)


@pytest.mark.parametrize(("name", "fault", "labels"), FAULTS)
@pytest.mark.slow
@pytest.mark.gate
def test_each_fires_on_its_fault(tmp_path, name, fault, labels):
    assert "SUCCESS" in promtool_test(tmp_path, HEALTHY | fault, {name: [labels]})


def test_a_failed_sensor_pages_under_its_own_name_alone(tmp_path):
    series = dict.fromkeys(["episodes_open", "sensor_episodes_open", "episodes_total"], "0x599 1")
    assert "SUCCESS" in promtool_test(
        tmp_path, HEALTHY | series, {"StreamnbEpisode": [], "StreamnbSensorFailed": [JOB]}
    )


def test_after_a_day_a_late_class_fires_only_if_it_replaces_another(tmp_path):
    series = {'late_class_labels{class="dent"}': "9x1800", 'late_class_labels{class="nok",replaces="bad"}': "9x1800"}
    assert "SUCCESS" in promtool_test(tmp_path, series, {"StreamnbNewClass": [JOB | {"class": "nok"}]}, at="30h")


def test_each_has_a_firing_test_and_a_runbook_entry():
    assert {name for name, _, _ in FAULTS} == set(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert f"\n## {name}\n" in (ROOT / "docs" / "runbook.md").read_text()
