"""Each ```sh and ```python block of the README and the walk-throughs is run as written.

A block marked ```shell is one that cannot run here: it needs Docker, installs something, or never ends.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from subprocess import PIPE
from uuid import uuid4

import pytest

from streamnb.cli import main
from streamnb.config import Config, HttpSettings, StateSettings
from streamnb.model.features.feature_types import TYPES
from streamnb.model.spec import ModelSettings
from streamnb.pipeline.pipeline_settings import (
    AlertSettings,
    EpisodeSettings,
    FeedbackSettings,
    OutputSettings,
    ReviewSettings,
)
from streamnb.schema.event_settings import EventSettings, Limits, TagSettings
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.schema_registry import RegistrySettings
from tests.support.commands import ROOT, free_port, shell_environment

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def on_own_topics(text, bootstrap, prefix):
    """With any config in it pointed at the test's broker, under names that begin with `prefix`."""
    if not bootstrap:
        return text
    text = re.sub(r'^((?:name|path|\w+_topics?) = \[?")', rf"\1{prefix}", text, flags=re.MULTILINE)
    # A state belongs to one name, so the config that `init` drafts needs the prefix too.
    text = re.sub(
        r"^(streamnb init .*?) > ", rf"\1 | sed '1,/^name = /s/^name = ./&{prefix}/' > ", text, flags=re.MULTILINE
    )
    text = text.replace("\n[kafka]\n", f'\n[http]\nlisten = "127.0.0.1:{free_port()}"\n\n[kafka]\n')
    return text.replace("localhost:9092", bootstrap)


def follow(page, directory, bootstrap=None):
    """Returns what each block printed and logged."""
    prefix = f"t{uuid4().hex[:8]}-"
    shutil.copytree(ROOT / "examples", directory / "examples", ignore=shutil.ignore_patterns("*.state"))
    for config in (directory / "examples").glob("*.toml"):
        config.write_text(on_own_topics(config.read_text(), bootstrap, prefix))
    address = f"127.0.0.1:{free_port()}"
    with (directory / "examples" / "forum.toml").open("a") as config:
        config.write(f'[http]\nlisten = "{address}"\n')
    shell = [on_own_topics(block, bootstrap, prefix).replace("127.0.0.1:9464", address) for block in blocks(page, "sh")]
    mail_address = f"127.0.0.1:{free_port()}"
    shell = [block.replace("127.0.0.1:9465", mail_address) for block in shell]
    scripts = [["bash", "-eo", "pipefail", "-c", block] for block in shell]
    scripts += [[sys.executable, "-c", block] for block in blocks(page, "python")]
    assert scripts
    logs = []
    options = {"cwd": directory, "env": shell_environment(), "stdout": PIPE, "stderr": PIPE, "text": True}
    with ExitStack() as cleanup:
        for script in scripts:
            child = subprocess.Popen(script, process_group=0, **options)
            cleanup.callback(end_group, child.pid)  # a block may leave a server running for the next ones
            out, err = child.communicate(timeout=300)
            assert child.returncode == 0 and "rejected" not in err, f"{script[-1]}\n{out}\n{err}"
            logs.append(out + err)
    return logs


def end_group(group):
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/commands.md"])
def test_pages_that_need_no_broker(page, tmp_path):
    follow(page, tmp_path)


def test_a_late_label_finds_its_event(tmp_path):
    log, pieces = follow("docs/labels.md", tmp_path)
    assert "2 predicted, 1 joined" in pieces
    assert "1 predicted" in log and "1 joined" in log


def test_the_rollback(tmp_path, broker):
    follow("docs/runbook.md", tmp_path, broker.bootstrap)


def test_the_spam_walk_through(tmp_path, broker):
    _, _, hook, _, queue, erasure, on_kafka, *mail = follow("docs/spam.md", tmp_path, broker.bootstrap)
    assert '"alert":true' in hook and '"id":"post-' in queue and "erased 1 event" in erasure
    assert "2 predicted, 600 learned, 1 joined" in on_kafka
    _, verdict, asked, moved = mail
    assert "48 learned" in verdict and '"alert":true' in verdict and '"alert":true' in asked
    assert "goes to Junk" in moved and '{"accepted":1}' in moved


def test_the_production_line_keeps_the_parts_that_await_a_verdict(tmp_path, broker):
    *_, live, moved, _, pages = follow("docs/production-line.md", tmp_path, broker.bootstrap)
    assert re.findall(r'"closed","kind":"alerts","group":{"pump":"(.)"', pages) == ["A", "B"]
    assert "with 2,000 labels learned" in live and "1 predicted, 2 joined" in live
    assert "with 2,002 labels learned" in moved and "1 predicted, 1 joined" in moved


def test_the_readme_shows_the_demos_real_output(cli):
    assert blocks("README.md", "text")[0] == cli("demo").out
    assert "guest-" in cli("demo", "spam").out and "ALERT" in cli("demo", "plant").out


def test_the_references_name_every_key_and_option():
    sections = [Config, EventSettings, ModelSettings, Limits, AlertSettings, OutputSettings, FeedbackSettings]
    sections += [
        TagSettings,
        EpisodeSettings,
        ReviewSettings,
        StateSettings,
        KafkaSettings,
        RegistrySettings,
        HttpSettings,
        *TYPES.values(),
    ]
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    config, commands = ((ROOT / "docs" / name).read_text() for name in ("config.md", "commands.md"))
    assert [key for key in keys | set(TYPES) if f"`{key}`" not in config and f"`[{key}]`" not in config] == []
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    assert [flag for flag in flags if flag.startswith("-") and f"`{flag}" not in commands] == []


def leads_somewhere(target, anchor):
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert leads_somewhere(page.parent / path if path else page, anchor), f"{path}#{anchor}"


def test_the_code_points_to_pages_that_exist():
    files = [ROOT / "Makefile", *ROOT.glob("deploy/**/*.y*ml"), *ROOT.glob("examples/*.toml")]
    files += [file for package in ("streamnb", "tests", "benchmarks") for file in (ROOT / package).rglob("*.py")]
    links = {link for file in files for link in re.findall(r"(docs/[\w-]+\.md)#?([\w-]*)", file.read_text())}
    assert links
    assert [(path, anchor) for path, anchor in links if not leads_somewhere(ROOT / path, anchor)] == []
