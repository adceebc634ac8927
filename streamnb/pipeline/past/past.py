"""The past: all that the pipeline keeps of earlier events so as to judge the next one.

| Part | For | Stage |
| --- | --- | --- |
| `Periods` | `[tags]` | `assemble` |
| `History` | `[history]`; and under `[episodes]`, each sensor's gaps and rests | `derive` |
| `Traces` | Each `count` and `copies`; and without a ledger, the ids that have come before | `derive` |
| `Episodes` | `[episodes]` | `paging` |
| `Notes` | In a cluster, what those stages made of each record, for its partition's next owner | |

The rules, and why:

1. **Only events that the join took change it**, each once. So a rejected record leaves no trace, nor does a repeat.
2. **It forgets by count, never by time.** So it is bounded, and a wrong clock expires nothing.
3. **A cluster has one for each partition**, and any other pipeline one in all.
4. **A part is stored under its settings.** After an edit to those it starts afresh, and the old one is dropped.
5. **It belongs to the stream and not to the model**, so `restore` and `retrain` leave it as it is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.pipeline.past import history_kernel, sensor_kernel
from streamnb.pipeline.past.episodes import Episode, Episodes, Kind
from streamnb.pipeline.past.history import History
from streamnb.pipeline.past.keys import digests_of
from streamnb.pipeline.past.notes import Note, Notes
from streamnb.pipeline.past.tags import Periods
from streamnb.pipeline.past.tallies import Traces
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.slots import Change, ChangedSlots, PastStore, Slots
from streamnb.records import QUESTIONS, Batch, Partition

WHOLE = ""  # stands for the partition, outside a cluster


class _Part(Protocol):
    def erase(self, identity: int) -> None:
        """Drop what is kept of the event whose id has this digest."""

    def changes(self) -> ChangedSlots: ...


Part = TypeVar("Part", bound=_Part)


def partition_name(partition: Partition) -> str:
    return "{}:{}".format(*partition)


class PartitionPast:
    """A part is None unless the config has a use for it."""

    def __init__(self, settings: PipelineSettings, store: PastStore | None, name: str) -> None:
        self.parts: dict[str, _Part] = {}  # by the name that each is stored under

        def load(part: str, slot: int | None = None) -> Slots:
            return store.load(name, part, slot) if store else ()

        def part(make: Callable[[Slots], Part], *depends_on: object) -> Part:
            stored_as = orjson.dumps(depends_on).decode()
            made = self.parts[stored_as] = make(load(stored_as))
            return made

        tags, history, episodes = settings.tags, settings.history, settings.episodes
        self.periods = part(partial(Periods, settings.spec), "tags", tags.per, tags.every) if tags else None
        self.history = part(partial(History, history_kernel.STATE), "history", history.per) if history else None
        self.sensors = part(partial(History, sensor_kernel.STATE), "sensors", episodes.per) if episodes else None
        self.episodes = part(partial(Episodes, episodes), "episodes", episodes.per) if episodes else None
        self.tallies = {
            feature: part(partial(Traces, tally.of_copies), options.type, feature, options.fields_of_the_past)
            for feature, options in settings.features.items()
            if (tally := options.tally)
        }
        self.ids = part(partial(Traces, False), "ids") if (history or episodes) and not settings.feedback else None
        self.notes = None
        if name != WHOLE and settings.feedback and (tags or history or self.tallies):
            self.notes = self.parts["notes"] = Notes(settings.feedback.window, partial(load, "notes"))


class Past:
    def __init__(self, settings: PipelineSettings, store: PastStore | None, by_partition: bool = False) -> None:
        """If it is `by_partition`, it has none until it is told to `hold` some."""
        self._settings = settings
        self._store = store
        self.by_partition = by_partition
        self.part_names = list(PartitionPast(settings, None, "any" if by_partition else WHOLE).parts)
        if store:
            store.keep_only(self.part_names)
        self.held = {} if by_partition else {WHOLE: PartitionPast(settings, store, WHOLE)}

    @property
    def is_used(self) -> bool:
        return bool(self.part_names)

    def hold(self, kept: Iterable[str], new: Iterable[str], store: PastStore) -> None:
        """From now on have just these partitions. The `new` ones are read from `store`."""
        self._store = store
        self.held = {name: self.held[name] for name in kept} | {
            name: PartitionPast(self._settings, store, name) for name in new
        }

    def places(self, batch: Batch, rows: Sequence[int]) -> list[tuple[PartitionPast, Array]]:
        """Say which of `rows` each partition has, by their places. A question is put to every partition."""
        if not self.by_partition or (rows and batch.record(rows[0]).topic == QUESTIONS):
            return [(each, np.arange(len(rows))) for each in self.held.values()]
        found: dict[Partition, list[int]] = {}
        for place, row in enumerate(rows):
            found.setdefault(batch.record(row)[:2], []).append(place)
        # Feedback that has come by way of the cluster's log is of another worker's partition, and is no event.
        owners = ((self.held.get(partition_name(partition)), places) for partition, places in found.items())
        return [(owner, np.array(places)) for owner, places in owners if owner]

    def erase(self, key: str) -> None:
        (identity,) = digests_of([key]).tolist()
        for each in self.held.values():
            for part in each.parts.values():
                part.erase(identity)

    def notes_on(self, batch: Batch) -> dict[int, Note]:
        """Return them by row."""
        found = {}
        for each, rows in self.places(batch, range(len(batch.values))) if "notes" in self.part_names else ():
            for row in rows.tolist():
                if note := each.notes and each.notes.get(batch.record(row).offset):
                    found[row] = note
        return found

    def news(self) -> list[Episode]:
        """Return the episodes that have changed since the last call."""
        return [episode for each in self.held.values() if each.episodes for episode in each.episodes.news()]

    def open_episodes(self) -> Counter[Kind]:
        return sum((each.episodes.open_kinds() for each in self.held.values() if each.episodes), Counter())

    def save(self) -> list[Change]:
        """Write what has changed to the store, and return it."""
        changes = list(self._changes())
        if self._store:
            self._store.save(changes)
        return changes

    def _changes(self) -> Iterator[Change]:
        for partition, each in self.held.items():
            for name, part in each.parts.items():
                yield from (Change(partition, name, slot, data) for slot, data in part.changes())
