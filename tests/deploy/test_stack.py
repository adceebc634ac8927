"""The compose file's own commands, outside containers, scraped by a real Prometheus that answers the dashboard."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from uuid import uuid4

import pytest
import yaml

from streamnb.cli import main
from tests.deploy.test_alert_rules import RULES
from tests.support.commands import ROOT, STREAMNB, Process, shell_environment, wait_for
from tests.support.needs import need
from tests.support.prometheus import PANELS, prometheus

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
MOUNTED = "/etc/streamnb/streamnb.toml"


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    plugin = (
        shutil.which("docker") and subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    )
    compose = ["docker", "compose"] if plugin else [need(shutil.which("docker-compose"), "Docker Compose")]
    services = json.loads(subprocess.check_output([*compose, "config", "--format", "json"], cwd=ROOT))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    mounts = [mount for each in services.values() for mount in each.get("volumes", []) if mount["type"] == "bind"]
    assert mounts and all(os.path.exists(mount["source"]) for mount in mounts)
    assert "ports" not in services["worker"], "a service with a published port cannot be scaled"
    assert [name for name, each in services.items() if each.get("restart") != "unless-stopped"] == ["topic"]


@pytest.mark.parametrize("name", ["single", "cluster"])
def test_the_kubernetes_manifests_start_a_valid_command_and_probe_its_port(name):
    manifest = yaml.safe_load((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())["spec"]
    (container,) = manifest["template"]["spec"]["containers"]
    arguments = [str(DEPLOY / "streamnb.toml") if each == MOUNTED else each for each in container["args"]]
    options = main.commands[arguments[0]].make_context("run", arguments[1:]).params
    assert options["listen"].endswith(f":{container['ports'][0]['containerPort']}")
    volumes = [each["name"] for each in manifest["template"]["spec"]["volumes"]]
    volumes += [each["metadata"]["name"] for each in manifest.get("volumeClaimTemplates", [])]
    assert sorted(each["name"] for each in container["volumeMounts"]) == sorted(volumes)


@pytest.mark.parametrize("name", ["single", "cluster"])
def test_a_pod_is_capped_and_read_only_but_for_its_temporary_directory_and_state(name):
    manifest = yaml.safe_load((DEPLOY / "kubernetes" / f"{name}.yaml").read_text())["spec"]
    (container,) = manifest["template"]["spec"]["containers"]
    writable = [each["mountPath"] for each in container["volumeMounts"] if not each.get("readOnly")]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert {each["name"]: each["value"] for each in container["env"]}["TMPDIR"] in writable
    assert container["resources"]["limits"]["memory"] == "1Gi"


def test_the_published_page_has_a_password_that_is_printed_unless_the_user_chose_it(tmp_path):
    entrypoint = [each.replace("$$", "$") for each in SERVICES["streamnb"]["entrypoint"]]
    assert SERVICES["streamnb"]["environment"]["STREAMNB_TOKEN"] == "${STREAMNB_TOKEN:-}"
    for chosen in "", "s3cret":
        environment = shell_environment() | {"STREAMNB_TOKEN": chosen}
        with Process(tmp_path, "demo", "--serve", command=entrypoint, env=environment) as worker:
            assert worker.ready().get("/")[0] == 401 and "s3cret" not in worker.log
            token = chosen or re.search(r"the password (\S{20,})", worker.log)[1]
            assert worker.request("GET", "/", Authorization=f"Bearer {token}")[0] == 200
            worker.stop()


@pytest.mark.gate
def test_every_dashboard_query_has_data_and_every_rules_metric_exists(broker, tmp_path):
    promtool = need(shutil.which("prometheus") and shutil.which("promtool"), "Prometheus")
    subprocess.run([promtool, "check", "config", DEPLOY / "prometheus" / "prometheus.yml"], check=True)
    config, unique = tmp_path / "streamnb.toml", uuid4().hex[:8]  # its own topics, should the broker be a shared one
    config.write_text(
        re.sub(r'"(line|parts|predictions|defect-alerts)"', rf'"\1-{unique}"', (DEPLOY / "streamnb.toml").read_text())
    )
    environment = shell_environment() | {"KAFKA_BOOTSTRAP": broker.bootstrap}

    def command(service):
        return [each.replace(MOUNTED, str(config)) for each in SERVICES[service]["command"]]

    subprocess.run([*STREAMNB, *command("topic")], env=environment, check=True)
    with ExitStack() as stack:
        source = subprocess.Popen(
            [*SERVICES["source"]["entrypoint"], *command("source")], env=environment, start_new_session=True
        )
        stack.callback(os.killpg, source.pid, signal.SIGKILL)
        # Process adds a --listen of its own, on loopback, and the last one counts.
        workers = [
            stack.enter_context(Process(tmp_path, *command(name), env=environment)) for name in ("streamnb", "worker")
        ]
        targets = [{"targets": [f"127.0.0.1:{each.port}" for each in workers]}]
        ask = stack.enter_context(prometheus(tmp_path, {"job_name": "streamnb", "static_configs": targets}))
        queries = [target["expr"] for panel in PANELS for target in panel["targets"]]
        queries += {metric for rule in RULES.values() for metric in re.findall(r"streamnb_\w+", rule["expr"])}
        queries.remove("streamnb_late_class_labels")  # a healthy stream gives it no sample
        for query in [*queries, "count(streamnb_lesson_lag_records) == 2"]:
            wait_for(lambda: ask(query), query)  # noqa: B023
        exposition = workers[0].get("/metrics")[1]
        assert "# TYPE streamnb_late_class_labels " in exposition
        lint = subprocess.run([promtool, "check", "metrics"], input=exposition, capture_output=True, text=True)
        assert lint.returncode == 0, lint.stderr
        documented = (ROOT / "docs" / "operations.md").read_text()
        assert [name for name in re.findall(r"# TYPE streamnb_(\w+)", exposition) if f"`{name}" not in documented] == []
