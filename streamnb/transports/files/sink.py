"""Output files, which a restart cuts back to their checkpointed length."""

import os
import stat
import sys
from pathlib import Path

import orjson

from streamnb import private
from streamnb.records import DeadLetter

# Without O_BINARY, Windows would write each newline as CR LF.
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Sink:
    """A file, or standard output if there is no path. A file is only created once there is something to write."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._descriptor = None if path else sys.stdout.fileno()

    def cut_back(self, length: int) -> None:
        if self.length() > length:
            os.ftruncate(self._open(), length)

    def length(self) -> int:
        return self.path.stat().st_size if self.path and self.path.is_file() else 0

    def write(self, data: bytes) -> None:
        descriptor = self._open()
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]

    def sync(self) -> int:
        """Returns the length that is now safely on disk."""
        if self.path and self._descriptor is not None and stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.fsync(self._descriptor)
        return self.length()

    def close(self) -> None:
        if self.path and self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        if self._descriptor is None:
            self._descriptor = private.opener(self.path or "", _APPEND)
        return self._descriptor


def dead_letter_line(letter: DeadLetter) -> bytes:
    record = letter.record
    fields: dict[str, object] = {
        "file": record.topic,
        "line": record.offset,
        "reason": letter.reason,
        "message": letter.message,
        "value": (record.value or b"").decode(errors="backslashreplace"),
    }
    if letter.reason == "too_large":
        fields["truncated"] = True
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
