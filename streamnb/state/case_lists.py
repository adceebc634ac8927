"""Reading the casebook. A list is searched a *stretch* of rows at a time, since the stream waits while it is read."""

import sqlite3
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from streamnb.pipeline.cases.notes import LEARNED
from streamnb.pipeline.cases.terms import bloom_of
from streamnb.state.casebook import HAS_FAILED, IS_QUEUED, Casebook

END = 2**63 - 1  # beyond every `seq`
_STRETCH = 10_000
_VARIANTS = 5
_SHOWN_OF_A_VARIANT = 2000  # characters
Listing = Literal["alerts", "review", "folds", "episodes"]
_LABELED_IN_EPISODE = "FROM cases WHERE episode = listed_episodes.id AND is_alert AND label IS NOT NULL"


class Filter(NamedTuple):
    since: int | None = None
    until: int | None = None
    words: Sequence[str] = ()  # without letter case
    facts: Sequence[str] = ()  # see `pipeline.cases.terms`
    labeled: bool | None = None
    label: str | None = None
    episode: str | None = None
    fold: int | None = None

    @property
    def is_cheap(self) -> bool:
        """Whether an index alone answers it."""
        return not (self.words or self.facts)


class Stretch(NamedTuple):
    found: list[tuple[int, int]]  # each with its place in the list's order, and its `seq`
    before: int | None  # where the next stretch starts; None after the last


class StoredCase(NamedTuple):
    key: str
    time: int | None
    label: str | None
    by: str | None
    fold: int | None
    wording: bytes | None
    prediction: bytes
    event: bytes
    text: str | None


class StoredVerdict(NamedTuple):
    seq: int
    key: str
    time: int | None
    outcome: str
    label: str | None
    by: str | None
    seen: str | None
    earlier: str | None
    message: str | None


class Fold(NamedTuple):
    size: int
    exact: int  # copies of one member, with itself
    variants: list[tuple[str, bytes, str, int]]  # other wordings: one's key, prediction and text, and their count


_CASE = "SELECT key, time, label, by, fold, wording, prediction, event, text FROM cases JOIN case_bodies USING (seq)"
_VERDICT = f"SELECT {', '.join(StoredVerdict._fields)} FROM label_notes"


class CaseLists:
    """Each method reads all its rows before it returns, so that no statement is left open under the loop's feet."""

    def __init__(self, book: Casebook) -> None:
        self._database: sqlite3.Connection = book.database
        self.newest = book.seq
        self.arrival = book.arrival

    def search(self, listing: Listing, wanted: Filter, before: int, most: int) -> Stretch:
        """Return the first matches, newest first, in the next stretch below `before`."""
        order = "fold" if listing == "folds" else "seq"
        table, index, scope, scope_values = _scope(listing, wanted)
        query = f"SELECT {order} FROM {table} {index} WHERE {scope} AND {order} < ? ORDER BY {order} DESC LIMIT 1"
        (floor,) = self._one(f"{query} OFFSET {_STRETCH}", *scope_values, before) or (None,)
        conditions, values = _conditions(listing, wanted)
        columns, grouping = ("fold, min(seq)", "GROUP BY fold") if listing == "folds" else ("seq, seq", "")
        found = self._all(
            f"SELECT {columns} FROM {table} {index} WHERE {scope} AND {order} < ? AND {order} >= ? AND {conditions}"
            f" {grouping} ORDER BY {order} DESC LIMIT ?",
            *scope_values,
            before,
            floor or 0,
            *values,
            most,
        )
        return Stretch(found, floor)

    def count(self, listing: Listing, wanted: Filter) -> int:
        """For a filter that `is_cheap`."""
        table, index, scope, scope_values = _scope(listing, wanted)
        conditions, values = _conditions(listing, wanted)
        counted = "DISTINCT fold" if listing == "folds" else "*"
        query = f"SELECT count({counted}) FROM {table} {index} WHERE {scope} AND {conditions}"
        return int(self._one(query, *scope_values, *values)[0])

    def case(self, seq: int) -> StoredCase | None:
        return StoredCase._make(row) if (row := self._one(f"{_CASE} WHERE seq = ?", seq)) else None

    def case_of(self, key: str) -> StoredCase | None:
        return StoredCase._make(row) if (row := self._one(f"{_CASE} WHERE key = ?", key)) else None

    def fold(self, member: StoredCase) -> Fold:
        """Of the members that still lack a label."""
        members = f"FROM cases INDEXED BY folds WHERE fold = ? AND {IS_QUEUED}"
        size, exact = self._one(f"SELECT count(*), total(wording IS ?) {members}", member.wording, member.fold)
        variants = []
        if size > exact:
            variants = self._all(
                f"SELECT key, prediction, substr(text, 1, {_SHOWN_OF_A_VARIANT}), copies FROM"
                f" (SELECT min(seq) AS seq, count(*) AS copies FROM (SELECT seq, wording {members} AND wording IS NOT ?"
                f" LIMIT {_STRETCH}) GROUP BY wording ORDER BY copies DESC, seq LIMIT {_VARIANTS})"
                " JOIN cases USING (seq) JOIN case_bodies USING (seq) ORDER BY copies DESC, seq",
                member.fold,
                member.wording,
            )
        return Fold(size, int(exact), variants)

    def episode(self, seq: int) -> tuple[bytes, int] | None:
        """Return its record, and how many of its alerts have a label."""
        query = f"SELECT record, (SELECT count(*) {_LABELED_IN_EPISODE}) FROM listed_episodes WHERE seq = ?"
        return self._one(query, seq) or None

    def open_episodes(self) -> int:
        return int(self._one("SELECT count(*) FROM listed_episodes WHERE is_open")[0])

    def labels_of(self, key: str, most: int) -> list[StoredVerdict]:
        """Return the last ones that an event has had, oldest first."""
        query = f"{_VERDICT} WHERE key = ? AND outcome = '{LEARNED}' ORDER BY seq DESC LIMIT ?"
        return list(map(StoredVerdict._make, reversed(self._all(query, key, most))))

    def label_before(self, verdict: StoredVerdict) -> StoredVerdict | None:
        query = f"{_VERDICT} WHERE key = ? AND outcome = '{LEARNED}' AND seq < ? ORDER BY seq DESC LIMIT 1"
        return StoredVerdict._make(row) if (row := self._one(query, verdict.key, verdict.seq)) else None

    def outcomes(self, action: str) -> list[StoredVerdict]:
        """Return what has become of an action's labels so far, one for each event."""
        rows = map(StoredVerdict._make, self._all(f"{_VERDICT} WHERE action = ? ORDER BY seq", action))
        found: dict[str | int, StoredVerdict] = {}
        for row in rows:
            name = row.key or row.seq  # a blank row has no key
            if name not in found or found[name].outcome != LEARNED:
                found[name] = row
        return list(found.values())

    def has_outcome(self, action: str, key: str) -> bool:
        return bool(
            self._one(
                "SELECT 1 FROM label_notes INDEXED BY label_notes_by_key WHERE key = ? AND action = ?", key, action
            )
        )

    def failures(self, before: int, most: int) -> list[StoredVerdict]:
        query = f"{_VERDICT} WHERE {HAS_FAILED} AND seq < ? ORDER BY seq DESC LIMIT ?"
        return list(map(StoredVerdict._make, self._all(query, before, most)))

    def failure_count(self) -> int:
        return int(self._one(f"SELECT count(*) FROM label_notes INDEXED BY failures WHERE {HAS_FAILED}")[0])

    def _all(self, query: str, *values: object) -> list[Any]:
        return self._database.execute(query, values).fetchall()

    def _one(self, query: str, *values: object) -> Any:
        return next(iter(self._all(query, *values)), ())


def _scope(listing: Listing, wanted: Filter) -> tuple[str, str, str, list[object]]:
    """Return a list's table, the index to go by, and the condition on that index, with its values."""
    if listing == "episodes":
        return "listed_episodes", "", "1", []
    if listing == "alerts" and wanted.episode is not None:
        return "cases", "INDEXED BY cases_by_episode", "episode = ? AND is_alert", [wanted.episode]
    if listing == "alerts":
        return "cases", "INDEXED BY alerts", "is_alert", []
    if wanted.fold is not None:
        return "cases", "INDEXED BY folds", "is_for_review AND fold = ?", [wanted.fold]
    return "cases", f"INDEXED BY {'folds' if listing == 'folds' else 'reviews'}", "is_for_review", []


def _conditions(listing: Listing, wanted: Filter) -> tuple[str, list[object]]:
    """An episode is in a span of time if any part of it is."""
    is_episode = listing == "episodes"
    has_label = f"EXISTS (SELECT 1 {_LABELED_IN_EPISODE})" if is_episode else "label IS NOT NULL"
    is_labeled_as = "label = ? COLLATE NOCASE"
    given = [
        ("last >= ?" if is_episode else "time >= ?", wanted.since),
        ("first < ?" if is_episode else "time < ?", wanted.until),
        (f"({has_label}) = ?", wanted.labeled),
        (f"EXISTS (SELECT 1 {_LABELED_IN_EPISODE} AND {is_labeled_as})" if is_episode else is_labeled_as, wanted.label),
        *(("~bloom & ? = 0", bloom_of(each)) for each in wanted.facts if not is_episode),
        *(("instr(facts, ?)", each) for each in wanted.facts),
        *(("instr(words, ?)", each) for each in wanted.words),
    ]
    used = [(condition, value) for condition, value in given if value is not None]
    return " AND ".join(["1", *(condition for condition, _ in used)]), [value for _, value in used]
