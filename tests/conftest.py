import os
import signal
import subprocess
import sys
from pathlib import Path

# Before Numba is imported. Bounds-checked kernels get a cache of their own, which the product never reads.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".cache" / "numba-checked"))

import hypothesis
import pytest

from tests.support.broker import can_run_jars, start_broker
from tests.support.commands import Outcome
from tests.support.needs import need
from tests.support.stock_kafka import StockKafka

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, phases=["generate"]
)  # a seed does not shrink
hypothesis.settings.load_profile("seeded")


def compile_kernels():
    subprocess.run([sys.executable, "-m", "streamnb.onboarding.precompile"], check=True)


def pytest_sessionstart(session):
    """Compile once, rather than in every test process at the same time. An installed copy compiles for itself."""
    option = session.config.option
    if not (hasattr(session.config, "workerinput") or option.collectonly or option.markexpr.startswith("install")):
        compile_kernels()


def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in item.fixturenames or item.path.parent.name in ("cluster", "registry"):
            item.add_marker("slow")
        if (item.get_closest_marker("slow") or item.get_closest_marker("install")) and not _is_in_gate(item):
            item.add_marker("full")


def _is_in_gate(item):
    gate = item.get_closest_marker("gate")
    return gate is not None and all(item.callspec.params[name] == value for name, value in gate.kwargs.items())


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    started = start_broker(tmp_path_factory.mktemp("broker"))
    need(started, "a Kafka broker: STREAMNB_TEST_BOOTSTRAP, a Docker engine, or Java 17 with Maven")
    yield started
    started.stop()


@pytest.fixture(scope="session")
def stock_kafka(tmp_path_factory):
    """Three nodes, shared by all tests. Ask for `kafka` in tests/cluster/, which mends them before each test."""
    need(can_run_jars(), "Java 17 with Maven")
    with StockKafka(tmp_path_factory.mktemp("stock-kafka")) as started:
        yield started


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty directory."""
    from streamnb.cli import main

    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def run(*arguments, code=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)), prog_name="streamnb")
        for number, handler in handlers.items():
            signal.signal(number, handler)
        outcome = Outcome(stopped.value.code, *capfd.readouterr())
        assert code is None or outcome.code == code, outcome.err
        return outcome

    return run
