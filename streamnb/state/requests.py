"""Asking a running worker for a checkpoint, which is all that a command can see of it. The request is an empty file."""

import time
from pathlib import Path

import filelock

from streamnb.errors import StateError

_REQUEST = "checkpoint-wanted"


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
