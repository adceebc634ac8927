"""Getting the kernels ready before the first event, and saying so when that takes a while."""

import logging
from contextlib import AbstractContextManager
from typing import cast

from numba.core import event

from streamnb.pipeline.pipeline import Pipeline
from streamnb.runtime.liveness import Liveness

log = logging.getLogger("streamnb")


class _Announcer(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, _: object) -> None:
        if not self.announced:
            self.announced = True
            log.info("compiling kernels for this machine; this takes about a minute, the first time only")

    def on_end(self, _: object) -> None:
        pass


class _SignOfLife(event.Listener):  # type: ignore[misc]
    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness

    def on_start(self, _: object) -> None:
        self._liveness.unblocked()

    on_end = on_start


_announcer = _Announcer()


def alive_while_compiling(liveness: Liveness) -> AbstractContextManager[None]:
    """With little CPU, compiling can outlast the liveness deadline, and a restart would only begin it again."""
    return cast(AbstractContextManager[None], event.install_listener("numba:run_pass", _SignOfLife(liveness)))


def warm_up(pipeline: Pipeline, has_api: bool = False) -> None:
    """A stream can wait while its first correction compiles, but requests would be refused meanwhile."""
    with event.install_listener("numba:compile", _announcer):
        pipeline.warm_up(unlearning=has_api and pipeline.settings.feedback is not None)
