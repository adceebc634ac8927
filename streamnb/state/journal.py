"""Where each batch since the last checkpoint ended, so that a replay takes the partitions in the same order.

It is not synced. If power loss costs its tail, the replay goes on in timestamp order.
"""

from pathlib import Path

import orjson

from streamnb import private
from streamnb.records import Offsets, offsets_from_json, offsets_to_json


class Journal:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "journal.jsonl"
        self._file = open(self._path, "ab", buffering=0, opener=private.opener)  # noqa: SIM115 (see `close`)

    def append(self, ends: Offsets) -> None:
        line = orjson.dumps(offsets_to_json(ends), option=orjson.OPT_APPEND_NEWLINE)
        while line:
            line = line[self._file.write(line) :]

    def read(self) -> list[Offsets]:
        batches = []
        for line in self._path.read_bytes().splitlines():
            try:
                batches.append(offsets_from_json(orjson.loads(line)))
            except (ValueError, TypeError):
                break
        return batches

    def clear(self) -> None:
        self._file.truncate(0)

    def close(self) -> None:
        self._file.close()
