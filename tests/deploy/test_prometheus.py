"""The rules and the tiles, on a real Prometheus that finds a worker as it would find the manifests' pods."""

import random
import time

import pytest
import yaml

from tests.support.commands import ROOT, Process, wait_for, write_config
from tests.support.prometheus import PANELS, prometheus

pytestmark = [pytest.mark.slow, pytest.mark.gate]
SENSORS = [f"s{number:03}" for number in range(200)]


def pods_job(manifest, port):
    """What the usual job for annotated pods does, such as that of Prometheus's Helm chart."""
    pod = yaml.safe_load((ROOT / "deploy" / "kubernetes" / f"{manifest}.yaml").read_text())["spec"]["template"]
    labels = {f"__meta_kubernetes_pod_label_{name}": value for name, value in pod["metadata"]["labels"].items()}
    assert pod["metadata"]["annotations"]["prometheus.io/scrape"] == "true"
    return {
        "job_name": "kubernetes-pods",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"], "labels": labels}],
        "relabel_configs": [{"action": "labelmap", "regex": "__meta_kubernetes_pod_label_(.+)"}],
    }


def readings(count, seed):
    rng = random.Random(seed)
    return [{name: round(rng.gauss(10, 1), 2) for name in SENSORS} for _ in range(count)]


def alerts(ask):
    return {(each["metric"]["alertname"], each["metric"].get("feature")) for each in ask("ALERTS") or []}


def tile(ask, title):
    """What Grafana shows: the last value that the tile's query gives, or None for "No data"."""
    ((target,),) = [panel["targets"] for panel in PANELS if panel["title"] == title and panel["type"] == "stat"]
    if target.get("instant"):
        return next((float(each["value"][1]) for each in ask(target["expr"]) or []), None)
    series = ask(target["expr"], "query_range", start=time.time() - 1800, end=time.time(), step=1)
    return next((float(each["values"][-1][1]) for each in series or []), None)


@pytest.mark.parametrize("manifest", ["single", "cluster"])
def test_a_pods_novel_readings_and_its_death_are_seen(tmp_path, manifest):
    config = write_config(tmp_path / "line.toml", features={"s*": "number"})
    with Process(tmp_path, "serve", config) as worker, prometheus(tmp_path, pods_job(manifest, worker.port)) as ask:
        history = [event | {"label": "ab"[number % 2]} for number, event in enumerate(readings(500, 0))]
        worker.ready().post("/v1/events", history)
        wait_for(lambda: tile(ask, "Labels learned") == 500 and tile(ask, "Lag") == 0, "a scrape")
        assert tile(ask, "Workers ready") == 1
        # For a worker of any age, a rule needs the counter to have been there before it rose.
        assert ask("count(streamnb_feature_novel_total)")[0]["value"][1] == str(len(SENSORS))

        worker.post("/v1/events", [event | {"s150": 1000.0 * 3**n} for n, event in enumerate(readings(8, 1))])
        wait_for(lambda: ("StreamnbNovelReadings", "s150") in alerts(ask), "the alert")
        assert ("StreamnbGone", None) not in alerts(ask)

        worker.kill()
        wait_for(lambda: ("StreamnbDown", None) in alerts(ask), "the death")
        assert [tile(ask, title) for title in ("Workers ready", "Lag", "Labels learned")] == [0, None, None]


def test_every_tile_shows_the_present():
    assert {target.get("instant") for panel in PANELS if panel["type"] == "stat" for target in panel["targets"]} == {
        True
    }
