"""What feedback needs remembered: the last `window` events by id, their labels, and labels still waiting.

Events are numbered as they arrive. The index of ids is in memory, and everything bulky is in the store. Of an erased
event it keeps only *marks*, which are digests, for one more window, so that a repeat cannot bring the event back.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple, Protocol
from zlib import crc32

from msgspec import Struct

from streamnb.compiled import Array
from streamnb.model.ops import AppliedLabel, EarlierOp, EvidenceSnapshot, Snapshots
from streamnb.pipeline.join.followup import FollowupStore
from streamnb.pipeline.join.lot_store import LotStore, Scope
from streamnb.pipeline.join.repeats import SeenStore
from streamnb.pipeline.pipeline_settings import FeedbackSettings
from streamnb.pipeline.slots import PastStore
from streamnb.records import Record
from streamnb.schema.decoded import Codec
from streamnb.schema.events import Event
from streamnb.schema.sources import SEPARATOR, id_of, source_of

# Two for each of three versions, from two windows. Only a cluster's worker, which hears of others', can get more.
_MARKS_PER_EVENT = 12


class Version(NamedTuple):
    """Of a remembered event."""

    event: Event
    value: bytes  # from which `Codec.decode_stored` gives it


class Entry(Struct, gc=False):
    """A remembered event."""

    number: int
    value: bytes  # its latest version, whole, with the fields that no feature reads
    snapshot: EvidenceSnapshot | EarlierOp | None
    applied: AppliedLabel | None  # its present label
    is_graded: bool  # its prediction has been compared with a label
    first_value: bytes  # as it entered the ledger
    labeled_value: bytes  # as its present label was learned
    decision: int = 0  # what its prediction said, or those of all its pieces; see `Decision`
    event: Event | None = None  # `value`, once it has been decoded
    is_in_pieces: bool = False  # so that a repeat is not the whole of it
    scope: Scope = Scope.EVENT  # of its present label, or else of its last

    @property
    def decided(self) -> int | EarlierOp:
        """The `decision`, or the op that is about to make it."""
        return self.snapshot if isinstance(self.snapshot, EarlierOp) else self.decision

    def latest(self, codec: Codec) -> Version:
        """Return the latest version, as today's config reads it."""
        if self.event is None:
            (self.event,), (self.value,) = codec.read_again([self.value])
        return Version(self.event, self.value)

    def labeled(self, codec: Codec) -> Version:
        if self.event is not None and self.labeled_value == self.value:
            return Version(self.event, self.value)
        return Version(codec.decode_stored([self.labeled_value])[0], self.labeled_value)


class Scored(NamedTuple):
    """What became of some events."""

    snapshots: Snapshots
    decisions: Array


class WaitingLabel(NamedTuple):
    """A label that came before its event."""

    due: int  # the count of records at which it gives up
    label: str
    weight: float | None  # None if it states none
    partition: int


class LedgerIndex(NamedTuple):
    oldest: int  # the number of the first key's event
    keys: list[str]


class Mark(NamedTuple):
    """Of an erased event."""

    number: int  # the next event's, at the erasure. It expires with that event
    id_hash: int
    digest: int  # see `Codec.marks`


class Erased(NamedTuple):
    key: str
    number: int
    marks: list[int]  # by which it will be known if it comes again


class LedgerStore(SeenStore, Protocol):
    @property
    def past(self) -> PastStore: ...

    @property
    def lots(self) -> LotStore: ...

    @property
    def followups(self) -> FollowupStore: ...

    def index(self) -> LedgerIndex: ...

    def add(self, first: int, keys: list[str], values: list[bytes], scored: Scored | None) -> None:
        """Events with consecutive numbers."""

    def recall(self, numbers: list[int], max_bytes: int) -> dict[int, Entry]:
        """As many of the first as `max_bytes` allows, and at least one."""

    def replace(
        self, number: int, value: bytes, snapshot: EvidenceSnapshot | None, decision: int, is_in_pieces: bool
    ) -> None:
        """An event's latest version. It keeps its number, and so its place in the window."""

    def relabel(
        self, labels: dict[int, AppliedLabel | None], update_seq: int, values: dict[int, bytes], ends_any: bool = True
    ) -> None:
        """Each event's label from now on, by its number. The model's `update_seq` is past them all.

        `values` has what each was learned from, unless that is its event's `first_value`. Unless it `ends_any`, none
        of the events has a label now.
        """

    def scopes(self, numbers: Iterable[int]) -> dict[int, Scope]:
        """Of those of the events that have had a label as one of many."""

    def rescope(self, scopes: Mapping[int, Scope], update_seq: int) -> None:
        """What each event's label is for from now on, by its number."""

    def erase(self, number: int) -> None:
        """Leave nothing of an event but its place in the window, under its `erased_key`."""

    def marks(self) -> Iterator[Mark]:
        """Oldest first."""

    def add_marks(self, marks: list[Mark]) -> None: ...

    def forget_before(self, number: int) -> None: ...

    def waiting(self) -> Iterator[tuple[str, WaitingLabel]]:
        """By key, the soonest due first."""

    def hold(self, key: str, waiting: WaitingLabel, record: Record) -> None: ...

    def release(self, key: str) -> Record: ...


def erased_key(number: int) -> str:
    """No id has such a key."""
    return f"\0\0{number}"


def id_hash(key: str) -> int:
    """Enough to pass over nearly all events that were not erased."""
    return crc32(id_of(key).encode())


class Ledger:
    def __init__(self, store: LedgerStore, settings: FeedbackSettings, records: int = 0) -> None:
        self.store = store
        self.window = settings.window
        self.wait = settings.records_to_wait
        self.label_topics = frozenset(settings.label_topics or ())
        self.replaces = settings.on_repeat == "replace"
        self.has_met_pieces = False  # since it was made
        self.is_whole = True  # but while a cluster's worker rebuilds it
        self.records = records  # that have come so far; a waiting label's time is measured in these
        oldest, keys = store.index()
        self._keys = deque(keys, self.window)
        self.next_number = oldest + len(keys)
        self.numbers = dict(zip(self._keys, count(self.oldest_number)))
        self.waiting = OrderedDict(store.waiting())
        # These two are of the remembered events whose keys have a source.
        self.namesakes: dict[str, list[str]] = {}  # their keys, by id
        self.sources: Counter[str] = Counter()
        self.sources_elsewhere: Container[str] = ()  # those of a cluster's other workers
        for key in [key for key in self._keys if SEPARATOR in key]:
            self._index_source(key)
        self._marks: deque[Mark] = deque()
        self.marks: dict[int, list[Mark]] = {}  # by `id_hash`
        self._index_marks(store.marks())

    @property
    def oldest_number(self) -> int:
        return self.next_number - len(self._keys)

    def key_of(self, number: int) -> str:
        return self._keys[number - self.oldest_number]

    def enter(self, key: str) -> int:
        """Number a new event. If the ledger is full, the oldest is forgotten."""
        number = self.numbers[key] = self.next_number
        if len(self._keys) == self.window:
            del self.numbers[self._keys[0]]
            if self.sources:
                self._forget_source(self._keys[0])
        if SEPARATOR in key:
            self._index_source(key)
        self._keys.append(key)
        self.next_number += 1
        return number

    def enter_run(self, keys: list[str], start: int) -> int:
        """`enter` keys from `start`, up to one that is empty, known or awaited. Returns that key's place.

        This loop is most of what feedback costs an unlabeled event, which is why it calls nothing. It is not for
        keys with a source, nor for a ledger that holds any.
        """
        numbers = self.numbers
        remembered = self._keys
        waiting = self.waiting
        window = self.window
        number = self.next_number
        place = start
        while (key := keys[place]) and key not in waiting and numbers.setdefault(key, number) == number:
            if len(remembered) == window:
                del numbers[remembered[0]]
            remembered.append(key)
            number += 1
            place += 1
        self.next_number = number
        return place

    def erase(self, key: str) -> int:
        """From the index alone. Returns the event's number, for the store."""
        number = self.numbers.pop(key)
        self._forget_source(key)
        self._keys[number - self.oldest_number] = erased_key(number)
        self.numbers[erased_key(number)] = number
        return number

    def mark(self, hashed_id: int, digests: Iterable[int]) -> None:
        """Know an erased event by these digests from now on."""
        marks = [Mark(self.next_number, hashed_id, digest) for digest in digests]
        self.store.add_marks(marks)
        self._index_marks(marks)
        while len(self._marks) > _MARKS_PER_EVENT * self.window:
            self._forget_mark()

    def erase_and_mark(self, key: str, entry: Entry, codec: Codec) -> Erased:
        """Take an event out of the index, and leave a mark for each of its versions."""
        versions = {entry.first_value, entry.labeled_value, entry.value}
        marks = sorted({mark for value in versions for mark in codec.marks(key, value)})
        self.mark(id_hash(key), marks)
        return Erased(key, self.erase(key), marks)

    def marks_of(self, key: str) -> set[int]:
        """The digests of the erased events that may have had this id."""
        oldest = self.next_number - self.window
        return {mark.digest for mark in self.marks.get(id_hash(key), ()) if mark.number >= oldest}

    def forget_expired(self) -> None:
        self.store.forget_before(self.oldest_number)
        while self._marks and self._marks[0].number < self.next_number - self.window:
            self._forget_mark()

    def may_hold(self, key: str) -> bool:
        """Whether feedback with this key is about a remembered event, though only one of them may name a source."""
        return key in self.numbers or key in self.namesakes or id_of(key) in self.numbers

    def drop_source(self, key: str) -> None:
        """From the index alone: know an event by its id, as formats 1 and 2 did."""
        number = self.numbers[id_of(key)] = self.numbers.pop(key)
        self._keys[number - self.oldest_number] = id_of(key)
        self._forget_source(key)

    def hold(self, key: str, label: str, weight: float | None, record: Record) -> None:
        waiting = self.waiting[key] = WaitingLabel(self.records + self.wait, label, weight, record.partition)
        self.store.hold(key, waiting, record)

    def release(self, key: str) -> Record:
        del self.waiting[key]
        return self.store.release(key)

    def _index_marks(self, marks: Iterable[Mark]) -> None:
        for mark in marks:
            self._marks.append(mark)
            self.marks.setdefault(mark.id_hash, []).append(mark)

    def _forget_mark(self) -> None:
        hashed_id = self._marks.popleft().id_hash
        del self.marks[hashed_id][0]
        if not self.marks[hashed_id]:
            del self.marks[hashed_id]

    def _index_source(self, key: str) -> None:
        if source := source_of(key):
            self.sources[source] += 1
            self.namesakes.setdefault(id_of(key), []).append(key)

    def _forget_source(self, key: str) -> None:
        if source := source_of(key):
            self.sources[source] -= 1
            if not self.sources[source]:
                del self.sources[source]
            self.namesakes[id_of(key)].remove(key)
            if not self.namesakes[id_of(key)]:
                del self.namesakes[id_of(key)]
