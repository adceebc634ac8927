"""Getting the kernels ready before the first event, and saying so when that takes a while.

Numba compiles on one core. So once there is anything to compile, a second process takes the same steps from the other
end, and each finds the other's kernels in the cache. Nothing waits for that process, and nothing is lost if it fails.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import cast

from numba.core import event

from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.worker.liveness import Liveness

log = logging.getLogger("streamnb")


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    def __init__(self, settings: PipelineSettings, resources: ExitStack) -> None:
        self._settings = settings
        self._resources = resources
        self._has_come = False

    def on_start(self, _: object) -> None:
        if self._has_come:
            return
        self._has_come = True
        log.info("compiling kernels for this machine; this takes up to a minute, the first time only")
        if (os.cpu_count() or 1) > 1:
            with suppress(OSError, pickle.PicklingError):
                self._start_second_process()

    def on_end(self, _: object) -> None:
        pass

    def _start_second_process(self) -> None:
        # Only what the pipeline reads, since the whole config holds passwords.
        own = {name: getattr(self._settings, name) for name in PipelineSettings.model_fields}
        with tempfile.TemporaryFile() as settings:
            pickle.dump(PipelineSettings.model_construct(**own), settings)
            settings.seek(0)
            quiet = subprocess.DEVNULL
            child = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=settings, stdout=quiet, stderr=quiet)
        self._resources.callback(child.wait, 10)
        self._resources.callback(child.kill)


class _SignOfLife(event.Listener):  # type: ignore[misc]
    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness

    def on_start(self, _: object) -> None:
        self._liveness.unblocked()

    on_end = on_start


def alive_while_compiling(liveness: Liveness) -> AbstractContextManager[None]:
    """With little CPU, compiling can outlast the liveness deadline, and a restart would only begin it again."""
    return cast(AbstractContextManager[None], event.install_listener("numba:run_pass", _SignOfLife(liveness)))


def warm_up(pipeline: Pipeline, has_api: bool = False) -> None:
    """A stream can wait while its first correction compiles, but requests would be refused meanwhile."""
    with (
        ExitStack() as resources,
        event.install_listener("numba:compile", _FirstCompilation(pipeline.settings, resources)),
    ):
        pipeline.warm_up(unlearning=has_api and pipeline.settings.feedback is not None)


def _compile_from_the_other_end(settings: PipelineSettings) -> None:
    for step in reversed(Pipeline(settings, Model.new(settings.spec)).warm_up_steps()):
        step()


if __name__ == "__main__":
    _compile_from_the_other_end(pickle.load(sys.stdin.buffer))
