"""The stage that turns a historian's readings into events, by the rules of `tags`. Other records pass through.

It comes before the join, which may stop in mid-slice. So what it did is then taken back, and done again for just the
records that were taken.
"""

from collections import Counter
from dataclasses import dataclass, field

from streamnb.errors import EventError
from streamnb.pipeline.health.input_health import FieldsByOp
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.past.past import Past
from streamnb.pipeline.past.tags import Periods, Reading, Release, TagReader
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.schema.decoded import Decoded


@dataclass
class Assembly:
    """What became of a slice's records."""

    sent: Decoded
    rows: list[int] = field(default_factory=list)  # those that go on, as they were or as what they released
    releases: dict[int, Release] = field(default_factory=dict)  # by place in `rows`
    faults: dict[int, tuple[str, str]] = field(default_factory=dict)  # likewise: the join is to reject these
    outcomes: Counter[str] = field(default_factory=Counter)  # of the readings that released nothing

    def records_through(self, taken: int) -> int:
        """Return how many of the slice's records are dealt with, if that stops at the first `taken` of `batch`."""
        return self.rows[taken - 1] + 1 if taken else 0

    def held(self, joined: Joined) -> FieldsByOp:
        releases = ((op, self.releases.get(row)) for op, row in enumerate(joined.rows) if op not in joined.feedback)
        return {op: each.held for op, each in releases if each and each.held}

    @property
    def batch(self) -> Batch:
        batch = self.sent.batch.select(self.rows, {place: each.value for place, each in self.releases.items()})
        return batch._replace(faults=batch.faults | self.faults)


class Assembler:
    def __init__(self, settings: PipelineSettings, past: Past) -> None:
        self._past = past
        self._reader = TagReader(settings.spec, settings.other_fields)

    def readings(self, sent: Decoded) -> list[Reading | EventError | None]:
        return self._reader.readings(sent)

    def assemble(self, sent: Decoded, stop: int | None = None) -> Assembly:
        """With a `stop`, first take the last call back, and then take only the records before that."""
        periods: list[Periods] = [each.periods for each in self._past.held.values() if each.periods]
        for each in periods:
            each.begin() if stop is None else each.take_back()
        rows = range(len(sent.labels) if stop is None else stop)
        own = {row: each.periods for each, places in self._past.places(sent.batch, rows) for row in places.tolist()}
        assembly = Assembly(sent)
        if sent.batch.ends_periods:
            releases = [periods[0].end(group) for group in periods[0].open_groups()[: len(rows)]]
            assembly.rows = list(rows)
            assembly.releases = dict(enumerate(filter(None, releases)))
            return assembly
        for row, reading in zip(rows, self.readings(sent)):
            try:
                self._take(assembly, row, reading, own.get(row))
            except EventError as error:
                assembly.faults[len(assembly.rows)] = error.reason, error.message
                assembly.rows.append(row)
        return assembly

    def ending(self, source: str) -> Batch:
        """Return a batch that ends every open period, for the end of a file."""
        count = sum(len(each.periods.open_groups()) for each in self._past.held.values() if each.periods)
        return Batch.of([Record(source, -1, 0, 0, None, b"{}", ())] * count)._replace(ends_periods=True)

    @staticmethod
    def _take(assembly: Assembly, row: int, reading: Reading | EventError | None, periods: Periods | None) -> None:
        if isinstance(reading, EventError):
            raise reading
        if reading and periods:
            if (release := periods.add(reading)) is None:
                assembly.outcomes["assembled" if reading.values or reading.label else "ignored"] += 1
                return
            assembly.releases[len(assembly.rows)] = release
        assembly.rows.append(row)
