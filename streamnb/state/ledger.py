"""The ledger's storage. Rows are keyed by arrival, so writes go to one end of a table and deletes to the other.

Events are stored in *pages* of a few kilobytes, since SQLite takes longer over a row than the model over an event.
A page's `data` is its snapshots' values; then its keys as a JSON list; and then each event, after a NUL. Its `layout`
gives each event's length, so an event may hold any bytes. Pages of format 1 have none, and are split at the NULs.

Only an erasure or an upgrade rewrites a page. An event that was edited or filled in has its latest version, and its
snapshot, in `edits`. A label has a `value` if it was learned from other bytes than its page holds: an edit, or the
event read under a later config.

A label that was corrected or retracted keeps its row, with the `update_seq` at which it `ended`, for `rewind`.
An event that has had a label as one of many has a row in `scopes` for each change in what its label was given for.
Events before `oldest` have expired, and snapshots before `first_valid` belong to a model that has been replaced.
A row of `seen` holds the digests of a batch's records, eight bytes each, and `last` counts all digests up to its own.
The columns `clock` and `receipt` hold a label's `update_seq` and its undo record.
"""

import sqlite3
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from crc32c import crc32c

from streamnb.model.ops import AppliedLabel, EvidenceSnapshot
from streamnb.pipeline.join.ledger import Entry, LedgerIndex, Mark, Scored, WaitingLabel, erased_key
from streamnb.pipeline.join.lot_store import Scope
from streamnb.records import Record
from streamnb.state import bulk
from streamnb.state.casebook import Casebook, follow_ledger
from streamnb.state.followups import FollowupTable
from streamnb.state.lots import SqliteLots
from streamnb.state.past import SqlitePast

SCHEMA = """
CREATE TABLE edits (
    number INTEGER PRIMARY KEY, value BLOB, snapshot BLOB, classes INTEGER, labels_seen INTEGER, decision INTEGER
);
CREATE TABLE seen (last INTEGER PRIMARY KEY, clock INTEGER, checksum INTEGER, digests BLOB);
CREATE TABLE marks (number INTEGER, id INTEGER, digest INTEGER, PRIMARY KEY (number, id, digest)) WITHOUT ROWID;
CREATE TABLE pages (
    last INTEGER PRIMARY KEY, size INTEGER, channels INTEGER, classes INTEGER, checksum INTEGER, data BLOB, layout BLOB
);
CREATE TABLE labels (
    number INTEGER, clock INTEGER, ended INTEGER, label TEXT, weight REAL, age REAL, receipt BLOB, value BLOB,
    PRIMARY KEY (number, clock)
) WITHOUT ROWID;
CREATE TABLE waiting (key TEXT PRIMARY KEY, due INTEGER, label TEXT, weight REAL, partition INTEGER, record BLOB);
CREATE TABLE bounds (oldest INTEGER, first_valid INTEGER);
INSERT INTO bounds VALUES (0, 0);
"""
TUNING = "PRAGMA page_size = 16384; PRAGMA cache_size = -16000; PRAGMA secure_delete = FAST;"
_SCOPES = """
CREATE TABLE IF NOT EXISTS scopes (number INTEGER, clock INTEGER, scope INTEGER, PRIMARY KEY (number, clock))
WITHOUT ROWID
"""
_PAGE_BYTES = 7600  # two fit one of SQLite's
_IN_PIECES = 256  # a flag in an edit's decision
# For each event: its snapshot's labels_seen, how many bytes of its page come after it, its length and its decision.
_LAYOUT = np.dtype([("labels_seen", "<i8"), ("after", "<u4"), ("length", "<u4"), ("decision", "u1")])
_read_layout = struct.Struct("<qIIB").unpack_from
_RECALL = """
SELECT
    wanted.value, pages.*,
    EXISTS (SELECT 1 FROM labels WHERE number = wanted.value), EXISTS (SELECT 1 FROM edits WHERE number = wanted.value)
FROM json_each(?) AS wanted
LEFT JOIN pages ON last = (SELECT min(last) FROM pages WHERE last >= wanted.value)
"""


def connect(file: Path | str) -> sqlite3.Connection:
    """The API's threads read the ledger too, during their turns at the model."""
    return sqlite3.connect(
        file, isolation_level=None, check_same_thread=False, cached_statements=bulk.STATEMENTS_CACHED
    )


class _Page(NamedTuple):
    last: int  # the number of its last event
    size: int
    channels: int  # the shape of each snapshot
    classes: int
    checksum: int
    data: bytes
    layout: bytes | None

    def keys_start(self) -> int:
        """Raises if the page is damaged."""
        last, size, channels, classes, checksum, data, layout = self
        _require_sound(last, size, channels * classes, data, layout, checksum)
        return 4 * size * channels * classes

    def contents(self) -> tuple[list[str], list[bytes]]:
        """Its events' keys and values."""
        data = self.data
        start = self.keys_start()
        keys = orjson.loads(data[start : data.index(0, start)])
        if self.layout is None:
            return keys, data[start:].split(b"\0")[1:]
        places = np.frombuffer(self.layout, _LAYOUT)[["after", "length"]].tolist()
        return keys, [data[len(data) - after - length : len(data) - after] for after, length in places]


class StandingLabel(NamedTuple):
    number: int
    key: str
    applied: AppliedLabel


class SqliteLedger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.past = SqlitePast(database)
        self.lots = SqliteLots(database)
        self._has_scopes: bool | None = None
        self.followups = FollowupTable(database)
        self._oldest = self._first_valid = 0
        self.changes = 0  # bytes written since the last checkpoint, roughly
        self.erasures = 0  # likewise
        self.lock = threading.Lock()  # the console reads from its own thread, but not during a commit or a close

    @classmethod
    def temporary(cls) -> "SqliteLedger":
        """On disk, and gone when the process is."""
        database = connect("")
        database.executescript(f"{TUNING} PRAGMA journal_mode = OFF; {SCHEMA} BEGIN;")
        return cls(database)

    def index(self) -> LedgerIndex:
        self._has_scopes = None  # a rollback may have undone its table
        self.lots.reload()
        self._oldest, self._first_valid = self._database.execute("SELECT * FROM bounds").fetchone()
        keys: list[str] = []
        end = self._oldest
        for page in map(_Page._make, self._database.execute("SELECT * FROM pages")):
            start = page.keys_start()
            # The first page may begin with events that have expired.
            keys += orjson.loads(page.data[start : page.data.index(0, start)])[end - page.last - 1 :]
            end = page.last + 1
        if len(keys) != end - self._oldest:
            raise sqlite3.DatabaseError("a page of the ledger is missing")
        return LedgerIndex(self._oldest, keys)

    def add(self, first: int, keys: list[str], values: list[bytes], scored: Scored | None) -> None:
        if not keys:
            return
        snapshots = scored and scored.snapshots
        _, channels, classes = snapshots.values.shape if snapshots else (0, 0, 0)
        arrays = snapshots.values.tobytes() if snapshots else b""
        width = 4 * channels * classes
        layout = np.empty(len(keys), _LAYOUT)
        layout["labels_seen"] = snapshots.labels_seen if snapshots else 0
        layout["decision"] = scored.decisions if scored else 0
        layout["length"] = lengths = np.fromiter(map(len, values), np.int64, len(values))
        ends = (lengths + 1).cumsum()
        total = len(arrays) + int(ends[-1]) + (len(keys[0]) + _LAYOUT.itemsize) * len(keys)
        step = max(_PAGE_BYTES * len(keys) // total, 1)
        page_ends = ends.take(np.arange(step - 1, len(keys) + step - 1, step), mode="clip")
        layout["after"] = page_ends.repeat(step)[: len(keys)] - ends
        layouts = layout.tobytes()
        pages = []
        for low in range(0, len(keys), step):
            high = min(low + step, len(keys))
            data = b"\0".join([arrays[low * width : high * width] + orjson.dumps(keys[low:high]), *values[low:high]])
            own = layouts[low * _LAYOUT.itemsize : high * _LAYOUT.itemsize]
            last = first + high - 1
            checksum = _checksum(last, high - low, channels * classes, data, own)
            pages.append((last, high - low, channels, classes, checksum, data, own))
        bulk.insert(self._database, "pages", " ".join(_Page._fields), pages)
        self.changes += total

    def recall(self, numbers: list[int], max_bytes: int) -> dict[int, Entry]:
        entries: dict[int, Entry] = {}
        rows = self._database.execute(_RECALL, (orjson.dumps(list(dict.fromkeys(numbers))).decode(),))
        for number, last, size, channels, classes, checksum, data, layout, is_graded, is_edited in rows:
            if max_bytes <= 0:
                break
            _require_sound(last, size, channels * classes, data, layout, checksum)
            place, width = number - last + size - 1, 4 * channels * classes
            if layout is None:
                labels_seen, decision, value = None, 0, data[width * size :].split(b"\0", place + 2)[place + 1]
            else:
                labels_seen, after, length, decision = _read_layout(layout, place * _LAYOUT.itemsize)
                value = data[len(data) - after - length : len(data) - after]
            snapshot = None
            if width and number >= self._first_valid:
                snapshot = EvidenceSnapshot(data[width * place : width * (place + 1)], classes, labels_seen)
            entry = entries[number] = Entry(number, value, snapshot, None, is_graded > 0, value, value, decision)
            if is_edited:
                self._bring_up_to_date(entry)
            if is_graded:
                max_bytes -= self._add_its_label(entry)
            max_bytes -= len(entry.value) + width
        for number, scope in self.scopes(entries).items():
            entries[number].scope = scope
        return entries

    def scopes(self, numbers: Iterable[int]) -> dict[int, Scope]:
        """Return those of the events that have had a label as one of many."""
        if not self.has_scopes:
            return {}
        query = "SELECT number, scope FROM scopes WHERE number IN (SELECT value FROM json_each(?)) ORDER BY 1, clock"
        return {
            number: Scope(scope)
            for number, scope in self._database.execute(query, (orjson.dumps(list(numbers)).decode(),))
        }

    @property
    def has_scopes(self) -> bool:
        if self._has_scopes is None:
            self._has_scopes = bool(
                self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'scopes'").fetchone()
            )
        return self._has_scopes

    def rescope(self, scopes: Mapping[int, Scope], update_seq: int) -> None:
        if any(scopes.values()) and not self.has_scopes:
            self._database.execute(_SCOPES)
            self._has_scopes = True
        if self.has_scopes:
            rows = [(number, update_seq, int(scope)) for number, scope in scopes.items()]
            self._database.executemany("DELETE FROM scopes WHERE number = ? AND clock >= ?", [row[:2] for row in rows])
            self._database.executemany("INSERT INTO scopes VALUES (?, ?, ?)", rows)

    def replace(
        self, number: int, value: bytes, snapshot: EvidenceSnapshot | None, decision: int, is_in_pieces: bool
    ) -> None:
        decision |= _IN_PIECES * is_in_pieces
        kept = (snapshot.data, snapshot.classes, snapshot.labels_seen) if snapshot else (None,) * 3
        self._database.execute("REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?)", (number, value, *kept, decision))
        self.changes += len(value) + 256

    def relabel(
        self, labels: dict[int, AppliedLabel | None], update_seq: int, values: dict[int, bytes], ends_any: bool = True
    ) -> None:
        if ends_any:
            self._database.execute(
                "UPDATE labels SET ended = ? WHERE number IN (SELECT value FROM json_each(?)) AND ended IS NULL",
                (update_seq, orjson.dumps(list(labels)).decode()),
            )
        rows = [
            (number, each.update_seq, each.label, each.weight, each.age, each.undo_record, values.get(number))
            for number, each in labels.items()
            if each
        ]
        bulk.insert(self._database, "labels", "number clock label weight age receipt value", rows, "REPLACE")
        if len(rows) < len(labels):
            # A label that came and went within the batch still leaves its mark, so that it is not graded again.
            self._database.executemany(
                "INSERT OR IGNORE INTO labels SELECT ?2, ?1 - 1, ?1, '', 0, 0, NULL, NULL"
                " WHERE NOT EXISTS (SELECT 1 FROM labels WHERE number = ?2)",
                [(update_seq, number) for number, applied in labels.items() if not applied],
            )
        self.changes += 256 * len(labels) + sum(map(len, values.values()))

    def erase(self, number: int) -> None:
        execute = self._database.execute
        page = _Page._make(execute("SELECT * FROM pages WHERE last >= ? ORDER BY last LIMIT 1", (number,)).fetchone())
        place = number - page.last + page.size - 1
        keys, values = page.contents()
        keys[place] = erased_key(number)
        values[place] = b"{}"
        width = 4 * page.channels * page.classes
        snapshots = bytearray(page.data[: width * page.size])
        snapshots[width * place : width * (place + 1)] = bytes(width)
        self._rewrite(page, bytes(snapshots), keys, values)
        execute("DELETE FROM labels WHERE number = ?", (number,))
        execute("DELETE FROM edits WHERE number = ?", (number,))
        self.lots.erase(number)
        self.erasures += 1

    def marks(self) -> Iterator[Mark]:
        return map(Mark._make, self._database.execute("SELECT * FROM marks ORDER BY number"))

    def add_marks(self, marks: list[Mark]) -> None:
        self._database.executemany("INSERT OR IGNORE INTO marks VALUES (?, ?, ?)", marks)

    def seen(self) -> bytes:
        data = bytearray()
        for checksum, digests in self._database.execute("SELECT checksum, digests FROM seen"):
            if type(digests) is not bytes or checksum != crc32c(digests):
                raise sqlite3.DatabaseError("a page of digests does not match its checksum")
            data += digests
        return bytes(data)

    def add_seen(self, digests: bytes, update_seq: int, kept: int) -> None:
        last = self._database.execute(
            "INSERT INTO seen VALUES ((SELECT ifnull(max(last), 0) FROM seen) + ?, ?, ?, ?)",
            (len(digests) // 8, update_seq, crc32c(digests), digests),
        ).lastrowid
        self._database.execute("DELETE FROM seen WHERE last <= ? - ?", (last, kept))
        self.changes += len(digests) + 32

    def versions(self) -> Iterator[tuple[str, bytes]]:
        """Every version of every remembered event, with its key."""
        oldest, keys = self.index()
        for page in map(_Page._make, self._database.execute("SELECT * FROM pages")):
            for number, value in enumerate(page.contents()[1], page.last - page.size + 1):
                if number >= oldest:
                    yield keys[number - oldest], value
        query = "SELECT number, value FROM edits UNION ALL SELECT number, value FROM labels WHERE value IS NOT NULL"
        for number, value in self._database.execute(query):
            yield keys[number - oldest], value

    def trim_keys(self, key_of: Callable[[str, bytes], str]) -> None:
        """Give today's keys to what format 1 stored under padded ids. `key_of` takes the old key and the record.

        Of two events that come to share a key, the one that has it already stands, or else the first.
        """
        execute = self._database.execute
        taken: set[str] = set()
        pages = takewhile(lambda page: page.layout is None, map(_Page._make, execute("SELECT * FROM pages")))
        for last in [page.last for page in pages if b"\\u0000" in page.data]:
            taken = taken or set(self.index().keys)
            page = _Page._make(execute("SELECT * FROM pages WHERE last = ?", (last,)).fetchone())
            keys, values = page.contents()
            for place in range(max(self._oldest - last + page.size - 1, 0), page.size):
                if (key := key_of(keys[place], values[place])) not in taken:
                    keys[place] = key
                    taken.add(key)
            if keys != page.contents()[0]:
                self._rewrite(page, page.data[: page.keys_start()], keys, values)
        for old in [key for key, _ in self.waiting() if "\0" in key]:
            key = key_of(old, self.waiting_record(old).value or b"")
            alike = "FROM waiting WHERE key IN (?1, ?2)"  # of two labels for one id, the later stands
            execute(f"DELETE {alike} AND rowid < (SELECT max(rowid) {alike})", (key, old))
            execute("UPDATE waiting SET key = ? WHERE key = ?", (key, old))

    def forget_before(self, number: int) -> None:
        if number > self._oldest:
            self._oldest = number
            self._database.execute("UPDATE bounds SET oldest = ?", (number,))
            self._database.execute("DELETE FROM pages WHERE last < ?", (number,))
            self._database.execute("DELETE FROM labels WHERE number < ?", (number,))
            self._database.execute("DELETE FROM edits WHERE number < ?", (number,))
            self._database.execute("DELETE FROM marks WHERE number < ?", (number,))
            if self.has_scopes:
                self._database.execute("DELETE FROM scopes WHERE number < ?", (number,))
            self.lots.forget_before(number)
            self.followups.forget_before(number)

    def waiting(self) -> Iterator[tuple[str, WaitingLabel]]:
        rows = self._database.execute("SELECT key, due, label, weight, partition FROM waiting ORDER BY rowid")
        return ((key, WaitingLabel(*rest)) for key, *rest in rows)

    def hold(self, key: str, waiting: WaitingLabel, record: Record) -> None:
        data = orjson.dumps(record.as_json())
        self._database.execute("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?, ?)", (key, *waiting, data))
        self.changes += len(data) + 64

    def release(self, key: str) -> Record:
        record = self.waiting_record(key)
        self._database.execute("DELETE FROM waiting WHERE key = ?", (key,))
        return record

    def waiting_record(self, key: str) -> Record:
        (data,) = self._database.execute("SELECT record FROM waiting WHERE key = ?", (key,)).fetchone()
        return Record.from_json(orjson.loads(data))

    def standing_labels(self) -> Iterator[StandingLabel]:
        """Each remembered event's present label, in the order in which they were learned."""
        oldest, keys = self.index()
        query = (
            "SELECT number, label, weight, clock, age, receipt FROM labels WHERE ended IS NULL ORDER BY clock, number"
        )
        for number, *applied in self._database.execute(query):
            yield StandingLabel(number, keys[number - oldest], AppliedLabel(*applied))

    def rewind(self, update_seq: int) -> None:
        """Hold just the labels that stood, and the digests that were seen, when the model was at `update_seq`."""
        self._database.execute("DELETE FROM seen WHERE clock > ?", (update_seq,))
        self._database.execute("DELETE FROM labels WHERE clock >= ?", (update_seq,))
        self._database.execute("UPDATE labels SET ended = NULL WHERE ended > ?", (update_seq,))
        self._database.execute("UPDATE bounds SET first_valid = (SELECT ifnull(max(last) + 1, 0) FROM pages)")
        self._database.execute("UPDATE edits SET snapshot = NULL")
        if self.has_scopes:
            self._database.execute("DELETE FROM scopes WHERE clock > ?", (update_seq,))
        self.lots.rewind(update_seq)
        self.followups.rewind(update_seq)
        follow_ledger(self._database, update_seq)

    def casebook(self, window: int) -> Casebook:
        return Casebook(self._database, window)

    def containing(self, text: bytes, numbers: range) -> list[tuple[str, bytes]]:
        """The key and the latest version of each of these events that has the text in it."""
        execute = self._database.execute
        edits = dict(
            execute("SELECT number, value FROM edits WHERE number >= ? AND number < ?", (numbers.start, numbers.stop))
        )
        found = []
        query = (
            "SELECT * FROM pages WHERE last BETWEEN ? AND (SELECT min(last) FROM pages WHERE last >= ?)"
            " AND (? OR instr(data, ?))"
        )
        for page in map(_Page._make, execute(query, (numbers.start, numbers[-1], bool(edits), text)).fetchall()):
            for number, (key, value) in enumerate(zip(*page.contents()), page.last - page.size + 1):
                if number in numbers and text in (latest := edits.get(number, value)):
                    found.append((key, latest))
        return found

    def close(self) -> None:
        with self.lock:
            self._database.close()

    def _rewrite(self, page: _Page, snapshots: bytes, keys: list[str], values: list[bytes]) -> None:
        data = b"\0".join([snapshots + orjson.dumps(keys), *values])
        layout = None
        if page.layout is not None:
            places = np.frombuffer(page.layout, _LAYOUT).copy()
            places["length"] = list(map(len, values))
            ends = np.cumsum(places["length"] + 1)
            places["after"] = ends[-1] - ends
            layout = places.tobytes()
        checksum = _checksum(page.last, page.size, page.channels * page.classes, data, layout)
        query = "UPDATE pages SET checksum = ?, data = ?, layout = ? WHERE last = ?"
        self._database.execute(query, (checksum, data, layout, page.last))

    def _add_its_label(self, entry: Entry) -> int:
        """Returns how many bytes of an event that took."""
        query = "SELECT label, weight, clock, age, receipt, value FROM labels WHERE number = ? AND ended IS NULL"
        value = None
        for *applied, value in self._database.execute(query, (entry.number,)):
            entry.applied, entry.labeled_value = AppliedLabel(*applied), value or entry.first_value
        return len(value or b"")

    def _bring_up_to_date(self, entry: Entry) -> None:
        query = "SELECT value, snapshot, classes, labels_seen, decision FROM edits WHERE number = ?"
        row = self._database.execute(query, (entry.number,)).fetchone()
        entry.value, snapshot, classes, labels_seen, decision = row
        entry.decision, entry.is_in_pieces = decision & ~_IN_PIECES, bool(decision & _IN_PIECES)
        entry.snapshot = None
        if snapshot:
            entry.snapshot = EvidenceSnapshot(snapshot, classes, labels_seen)


def _require_sound(last: int, size: int, cells: int, data: bytes, layout: bytes | None, checksum: int) -> None:
    if type(data) is not bytes or checksum != _checksum(last, size, cells, data, layout):
        raise sqlite3.DatabaseError("a page of the ledger does not match its checksum")


def _checksum(last: int, size: int, cells: int, data: bytes, layout: bytes | None) -> int:
    checksum = crc32c(data, (last + size * (1 + cells)) % 2**32)
    return checksum if layout is None else crc32c(layout, checksum)
