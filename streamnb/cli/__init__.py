"""The command line. Commands import the rest of streamnb only when they run, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import sys

import click

from streamnb import __version__
from streamnb.cli import demo, evaluate, export, init, inspect, maintenance, predict, run, sample, send
from streamnb.errors import StreamnbError
from streamnb.monitoring.logs import start_logging


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        start_logging()
        # Full collections over Numba's many objects would take a sixth of the start, and most of the exit.
        gc.set_threshold(20_000, 5, 10)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except (StreamnbError, OSError) as error:
            logging.getLogger("streamnb").error("%s", error)
            ctx.exit(getattr(error, "exit_code", 1))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="streamnb")
def main() -> None:
    """A streaming Naive Bayes classifier for Kafka and files. Start with `streamnb demo`."""


_STREAMING = demo.command, init.command, evaluate.command, run.run, run.serve, send.command
_ON_A_MODEL = predict.command, inspect.command, sample.command, export.command
_ON_A_STATE = maintenance.restore, maintenance.retrain, maintenance.label, maintenance.erase, maintenance.rename
for _command in (*_STREAMING, *_ON_A_MODEL, *_ON_A_STATE):
    main.add_command(_command)
