"""docs/operations.md lists all the ACLs that a worker needs, and none that it can do without."""

import os
import re
import shlex
import signal
import subprocess
from uuid import uuid4

import pytest

from tests.cluster.permissions import PAGE, documented_acls
from tests.support.broker import tool_command
from tests.support.commands import side_by_side, wait_for
from tests.support.live_stream import MODES

# Labels, an event that alerts once they are learned, and a dead letter: something for every topic.
RECORDS = [{"colour": "green", "label": "good"}, {"colour": "red", "label": "bad"}, {"colour": "red"}, b"{broken"]
TABLES = {
    "features": {"colour": "categorical"},
    "alert": {"class": "bad", "threshold": 0.1},
    "model": {"method": "textbook", "min_labels": 1},
    "feedback": {},
}


def run_with(kafka, deployment, acls):
    """Keep a worker busy until it has raised an alert, then stop it. Returns its exit code and its log."""

    def is_over():
        deployment.send(record | {"id": uuid4().hex} if isinstance(record, dict) else record for record in RECORDS)
        return worker.child.poll() is not None or worker.metric("alerts_total")

    kafka.grant_only(deployment.name, acls)
    with deployment.start() as worker:
        wait_for(is_over, "an alert or an exit", 180, pause=0.5)
        worker.signal(signal.SIGTERM)
        return worker.wait(), worker.log


def test_the_documented_commands_grant_the_documented_table(kafka, tmp_path):
    tool = tmp_path / "kafka-acls.sh"
    tool.write_text(f'#!/bin/sh\nexec {shlex.join(tool_command("org.apache.kafka.tools.AclCommand"))} "$@"\n')
    tool.chmod(0o755)
    (tmp_path / "admin.properties").touch()
    environment = os.environ | {"BROKERS": kafka.bootstrap, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    (script,) = re.findall(r"^```shell\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, check=True, timeout=600)

    topics = {"input_topics": ["messages"], "output_topic": "verdicts", "alert_topic": "alerts"}
    table = set(documented_acls("spam", topics | MODES["cluster"]))
    wait_for(lambda: len(kafka.acls("streamnb")) >= len(table), "the ACLs")
    assert kafka.acls("streamnb") == table


@pytest.mark.parametrize("mode", MODES)
def test_each_missing_acl_ends_the_worker_and_is_named(kafka, deploy_with, client, mode):
    def deploy():
        deployment = deploy_with(client, kafka=MODES[mode], **TABLES)
        deployment.configure(kafka={"alert_topic": f"{deployment.name}-alerts"})
        return deployment, documented_acls(deployment.name, deployment.tables["kafka"])

    def complaint_without(index):
        deployment, acls = deploy()
        missing = acls.pop(index)
        code, log = run_with(kafka, deployment, acls)
        last_line = log.splitlines()[-1]
        is_named = missing.name in last_line and re.search(rf"\b{missing.operation}\b", last_line)
        if code == 1 and is_named and "Traceback" not in log:
            return None
        return f"without {missing}: exit {code}: {last_line}"

    deployment, acls = deploy()
    code, log = run_with(kafka, deployment, acls)
    assert code == 0, log

    # Each spends much of its time waiting for the group to form.
    complaints = list(filter(None, side_by_side(complaint_without, range(len(acls)), most=3)))
    assert not complaints, "\n".join(complaints)
