"""Each ```sh and ```python block of the README and the walk-throughs is run as written.

A block marked ```shell is one that cannot run here: it needs Docker, installs something, or never ends.
"""

import re
import shutil
import subprocess
import sys
from uuid import uuid4

import pytest

from streamnb.cli import main
from streamnb.config import Config, HttpSettings, StateSettings
from streamnb.model.features.registry import TYPES
from streamnb.model.spec import ModelSettings
from streamnb.pipeline.settings import AlertSettings, FeedbackSettings, OutputSettings, ReviewSettings
from streamnb.schema.settings import EventSettings, Limits
from streamnb.transports.kafka.settings import KafkaSettings
from streamnb.transports.registry import RegistrySettings
from tests.support.commands import ROOT, free_port, shell_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def on_own_topics(text, bootstrap):
    """With any config in it pointed at the test's broker."""
    if not bootstrap:
        return text
    text = re.sub(r'^((?:name|\w+_topics?) = \[?")', rf"\1t{uuid4().hex[:8]}-", text, flags=re.MULTILINE)
    text = text.replace("\n[kafka]\n", f'\n[http]\nlisten = "127.0.0.1:{free_port()}"\n\n[kafka]\n')
    return text.replace("localhost:9092", bootstrap)


def follow(page, directory, bootstrap=None):
    """Returns what each block logged."""
    shutil.copytree(ROOT / "examples", directory / "examples", ignore=shutil.ignore_patterns("*.state"))
    for config in (directory / "examples").glob("*.toml"):
        config.write_text(on_own_topics(config.read_text(), bootstrap))
    scripts = [["bash", "-eo", "pipefail", "-c", on_own_topics(block, bootstrap)] for block in blocks(page, "sh")]
    scripts += [[sys.executable, "-c", block] for block in blocks(page, "python")]
    assert scripts
    logs = []
    for script in scripts:
        done = subprocess.run(
            script, cwd=directory, env=shell_environment(), capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0 and "rejected" not in done.stderr, f"{script[-1]}\n{done.stderr}"
        logs.append(done.stderr)
    return logs


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_pages_that_need_no_broker(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.parametrize("page", ["docs/spam.md", "docs/on-call.md"])
def test_pages_that_use_kafka(page, tmp_path, broker):
    follow(page, tmp_path, broker.bootstrap)


def test_the_production_line_keeps_the_parts_that_await_a_verdict(tmp_path, broker):
    *_, live, moved = follow("docs/production-line.md", tmp_path, broker.bootstrap)
    assert "with 2000 labels learned" in live and "1 predicted, 2 joined" in live
    assert "with 2002 labels learned" in moved and "1 predicted, 1 joined" in moved


def test_the_readme_shows_the_demos_real_output(cli):
    assert blocks("README.md", "text")[0] == cli("demo").out
    assert "ALERT" in cli("demo", "spam").out


def test_the_references_name_every_key_and_option():
    sections = [Config, EventSettings, ModelSettings, Limits, AlertSettings, OutputSettings, FeedbackSettings]
    sections += [ReviewSettings, StateSettings, KafkaSettings, RegistrySettings, HttpSettings, *TYPES.values()]
    keys = {field.alias or name for section in sections for name, field in section.model_fields.items()}
    config, commands = ((ROOT / "docs" / name).read_text() for name in ("config.md", "commands.md"))
    assert [key for key in keys | set(TYPES) if f"`{key}`" not in config and f"`[{key}]`" not in config] == []
    flags = {flag for command in main.commands.values() for option in command.params for flag in option.opts}
    assert [flag for flag in flags if flag.startswith("-") and f"`{flag}" not in commands] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
