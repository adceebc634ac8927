"""Directories that cannot be written. Root ignores permissions, so the commands run without that privilege."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numba
import pytest

from streamnb.worker.compiling import warm_up
from tests.support.commands import STREAMNB, write_config, write_events
from tests.support.needs import need
from tests.support.pipelines import Driven

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX permissions")
EVENTS = [{"x": 1, "label": "a"}, {"id": "asked", "x": 1}]
LIST_UNCOMPILED = """
import gc
from numba.core.registry import CPUDispatcher
from streamnb.onboarding.precompile import precompile
precompile()
compiled = [each for each in gc.get_objects() if type(each) is CPUDispatcher]
inner = {name for each in compiled for name in each.py_func.__code__.co_names}  # these come with their callers
for each in compiled:
    is_reached = each.signatures or each.__name__ in inner
    if each.targetoptions.get("nogil") and not (is_reached and each._cache._cache_file._load_index()):
        print(f"{each.__module__}.{each.__name__}")
"""


def unprivileged(*arguments, **environment):
    prefix = []
    if os.geteuid() == 0:
        prefix = [need(shutil.which("setpriv"), "setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    command = [*prefix, *STREAMNB, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)


def test_precompiling_leaves_no_kernel_out():
    """One that it left out would be compiled at every start of a read-only image."""
    assert subprocess.check_output([sys.executable, "-c", LIST_UNCOMPILED], text=True, timeout=600).split() == []


def test_a_precompiled_cache_is_used_although_it_cannot_be_written(cli, tmp_path):
    cache = shutil.copytree(os.environ["NUMBA_CACHE_DIR"], tmp_path / "cache")
    for index in cache.rglob("json_text._deepest*.nbi"):  # one kernel must be compiled, with nowhere to keep it
        index.unlink()
    make_read_only(cache)
    config, events = write_config("line.toml", features={"x": "number"}), write_events("in.jsonl", EVENTS)
    nowhere = str(cache / "home")
    environment = {"NUMBA_CACHE_DIR": str(cache), "HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_DEBUG_CACHE": "1"}
    done = unprivileged("run", config, "--input", events, **environment)
    assert done.returncode == 0 and '"id":"asked"' in done.stdout, done.stderr
    assert f"data loaded from '{cache}" in done.stdout


@pytest.mark.parametrize("left_by_a_kill", [(), ("-wal",), ("-wal", "-shm")])
def test_a_read_only_state_can_be_inspected(cli, tmp_path, left_by_a_kill):
    config = write_config("line.toml", features={"x": "number"})
    cli("run", config, "--input", write_events("first.jsonl", EVENTS))
    (copy := tmp_path / "copy #1?").mkdir()
    with closing(sqlite3.connect("line.state/checkpoint.sqlite")) as reader:
        reader.execute("SELECT * FROM bounds").fetchall()  # while it is open, the write-ahead log stays
        if left_by_a_kill:
            cli("run", config, "--input", write_events("second.jsonl", EVENTS[::-1]))
        for suffix in "", *left_by_a_kill:
            shutil.copy(Path(f"line.state/checkpoint.sqlite{suffix}"), copy)
    make_read_only(copy)
    done = unprivileged("inspect", config, "--state", copy)
    assert done.stdout.startswith("2 labels," if left_by_a_kill else "1 label,"), done.stderr


def test_a_second_process_compiles_from_the_other_end_and_is_not_left_behind(monkeypatch):
    children, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *given, **named: children.append(start(*given, **named)) or children[-1]
    )
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    pipeline = Driven({"x": "number", "y": "number", "words": "text"}, alert={"class": "a", "budget": 0.1}).pipeline
    warm_up(pipeline)
    assert not children, "nothing had to be compiled"

    def compile_something():
        numba.njit(lambda: 1)()

    for steps, code in ([compile_something, lambda: children[0].wait(300)], 0), ([compile_something], -signal.SIGKILL):
        monkeypatch.setattr(pipeline, "warm_up_steps", lambda steps=steps: steps)
        warm_up(pipeline)
        assert children.pop().returncode == code
