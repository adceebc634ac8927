"""Reading a file as a run would, but with no model."""

from pathlib import Path
from typing import NamedTuple

import orjson

from streamnb.transports.files.chunk import NUMBER, FileOptions, Layout
from streamnb.transports.files.source import Source


class Read(NamedTuple):
    events: list[dict]
    faults: list[str]
    warnings: str


def open_file(path, numbers=("temp", "pressure"), others=("id", "label"), **options):
    layout = Layout([*numbers, *others], lambda name: NUMBER if name in numbers else None, 2**22, ["id"])
    return Source(str(path), FileOptions(**options), layout)


def read_file(path, content=None, **options):
    if content is not None:
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    source = open_file(path, **options)
    events, faults = [], []
    for chunk in source.chunks():
        batch = chunk.batch(source.name)
        events += [orjson.loads(value) for row, value in enumerate(batch.values) if row not in batch.faults]
        faults += [message for _, message in batch.faults.values()]
    return Read(events, faults, "\n".join(source.warnings))
