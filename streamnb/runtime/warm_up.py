"""Getting the kernels ready before the first event, and saying so when that takes a while."""

import logging

from numba.core import event

from streamnb.pipeline.pipeline import Pipeline

log = logging.getLogger("streamnb")


class _Announcer(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, _: object) -> None:
        if not self.announced:
            self.announced = True
            log.info("compiling kernels for this machine; this takes up to a minute, the first time only")

    def on_end(self, _: object) -> None:
        pass


_announcer = _Announcer()


def warm_up(pipeline: Pipeline) -> None:
    with event.install_listener("numba:compile", _announcer):
        pipeline.warm_up()
