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
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import cast

from numba.core import event

from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.worker.liveness import Liveness

log = logging.getLogger("streamnb")


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_start(self, _: object) -> None:
        self._call()

    on_end = on_start


def alive_while_compiling(liveness: Liveness) -> AbstractContextManager[None]:
    """With little CPU, compiling can outlast the liveness deadline, and a restart would only begin it again."""
    return cast(AbstractContextManager[None], event.install_listener("numba:run_pass", _Listener(liveness.compiling)))


def warm_up(pipeline: Pipeline, has_api: bool = False) -> None:
    """A stream can wait while its first correction compiles, but requests would be refused meanwhile."""
    resources = ExitStack()
    has_begun = False

    def on_compiling() -> None:
        nonlocal has_begun
        if has_begun:
            return
        has_begun = True
        log.info("compiling kernels for this machine; this takes up to a minute, the first time only")
        if (os.cpu_count() or 1) > 1:
            with suppress(OSError, pickle.PicklingError):
                _start_second_process(pipeline.settings, resources)

    with resources, event.install_listener("numba:compile", _Listener(on_compiling)):
        pipeline.warm_up(unlearning=has_api and pipeline.settings.feedback is not None)


def _start_second_process(settings: PipelineSettings, resources: ExitStack) -> None:
    # Only what the pipeline reads, since the whole config holds passwords.
    own = {name: getattr(settings, name) for name in PipelineSettings.model_fields}
    with tempfile.TemporaryFile() as file:
        pickle.dump(PipelineSettings.model_construct(**own), file)
        file.seek(0)
        quiet = subprocess.DEVNULL
        child = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=file, stdout=quiet, stderr=quiet)
    resources.callback(child.wait, 10)
    resources.callback(child.kill)


def _compile_from_the_other_end(settings: PipelineSettings) -> None:
    for step in reversed(Pipeline(settings, Model.new(settings.spec)).warm_up_steps()):
        step()


if __name__ == "__main__":
    _compile_from_the_other_end(pickle.load(sys.stdin.buffer))
