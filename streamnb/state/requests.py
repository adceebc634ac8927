"""How a command gets on with a worker: it asks a running one for a checkpoint, or borrows a stopped one's directory.

A checkpoint is all that a command can see of a running worker. The request is an empty file.
"""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import filelock

from streamnb import private
from streamnb.errors import StateError

_REQUEST = "checkpoint-wanted"
_BORROWED = "borrowed.lock"


def is_requested(directory: Path) -> bool:
    return (directory / _REQUEST).exists()


def answer(directory: Path) -> None:
    (directory / _REQUEST).unlink(missing_ok=True)


def is_running(directory: Path) -> bool:
    try:
        with filelock.FileLock(directory / "lock", timeout=0):
            return False
    except filelock.Timeout:
        return True


def request_checkpoint(directory: Path, deadline: float) -> None:
    """Returns once one has been saved, or the worker has stopped. `deadline` is by `time.monotonic`."""
    (directory / _REQUEST).touch()
    while is_requested(directory) and is_running(directory):
        if time.monotonic() > deadline:
            raise StateError(f"the worker on {directory} has not saved a checkpoint in time; its log will say why")
        time.sleep(0.05)


@contextmanager
def borrowing(directory: Path) -> Iterator[None]:
    """Make a worker that starts meanwhile wait, where it would otherwise find the directory locked and exit."""
    with filelock.FileLock(directory / _BORROWED, mode=private.FILE_MODE, is_singleton=True):
        yield


def turn_to_start(directory: Path) -> AbstractContextManager[None]:
    """For taking the directory's lock: it waits for a command in another process that is `borrowing` it."""
    return borrowing(directory) if (directory / _BORROWED).exists() else nullcontext()
