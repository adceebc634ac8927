"""The ledger's `Followup`s, in the order in which they came. `clock` is the model's `update_seq` just after."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import starmap

from streamnb.pipeline.join.followup import Followup
from streamnb.state import bulk

_CREATE = """
CREATE TABLE IF NOT EXISTS followups (
    events INTEGER, number INTEGER, is_edit INTEGER, label TEXT, weight REAL, clock INTEGER
)"""
# `events` never falls, so the search ends at the first row that stays.
_FORGET = """
DELETE FROM followups WHERE rowid < ifnull((SELECT rowid FROM followups WHERE events > ? LIMIT 1), 9223372036854775807)
"""


class FollowupTable:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __iter__(self) -> Iterator[Followup]:
        if self._exists():
            rows = self._database.execute("SELECT events, number, is_edit, label, weight FROM followups")
            yield from starmap(Followup, rows)

    def add(self, followups: Iterable[Followup], update_seq: int) -> None:
        self._database.execute(_CREATE)
        rows = [(each.events, each.number, +each.is_edit, each.label, each.weight, update_seq) for each in followups]
        bulk.insert(self._database, "followups", "events number is_edit label weight clock", rows)

    def forget_before(self, number: int) -> None:
        """Drop those that came before this event, and so can only be about events that have expired."""
        if self._exists():
            self._database.execute(_FORGET, (number,))

    def rewind(self, update_seq: int) -> None:
        """Drop the labels and retractions that a restored model has not had."""
        if self._exists():
            self._database.execute("DELETE FROM followups WHERE clock > ? AND NOT is_edit", (update_seq,))

    def _exists(self) -> bool:
        return bool(self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'followups'").fetchone())
