"""The storage of `pipeline.join.lots`, in the ledger's database. Only a config with such verdicts has the tables."""

import sqlite3
from collections.abc import Iterator
from typing import Any

import orjson

from streamnb.pipeline.join.lot_store import NEVER, Member, Standing, Verdict

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS members (
    number INTEGER PRIMARY KEY, lot INTEGER, time INTEGER, arrival INTEGER, sent INTEGER
);
CREATE INDEX IF NOT EXISTS members_by_lot ON members (lot, arrival) WHERE lot IS NOT NULL;
CREATE INDEX IF NOT EXISTS members_by_time ON members (time) WHERE time IS NOT NULL;
CREATE TABLE IF NOT EXISTS members_meaning (meaning TEXT);
CREATE TABLE IF NOT EXISTS verdicts (
    subject INTEGER, label TEXT, weight REAL, is_doubt INTEGER, start INTEGER, end INTEGER, fields BLOB,
    since INTEGER, due INTEGER, sent INTEGER, source TEXT, clock INTEGER, place INTEGER PRIMARY KEY
);
CREATE INDEX IF NOT EXISTS verdicts_by_subject ON verdicts (subject);
CREATE INDEX IF NOT EXISTS verdicts_by_end ON verdicts (end) WHERE end IS NOT NULL;
CREATE INDEX IF NOT EXISTS verdicts_ahead ON verdicts (sent) WHERE due = {NEVER}
"""
_MEMBERS = """
SELECT {order}, number FROM members INDEXED BY members_by_{index}
WHERE {index} {fits} AND ({order}, number) > (:place, :number) AND {bounds} ORDER BY 1, 2 LIMIT :most
"""
_OF_A_LOT = _MEMBERS.format(
    order="arrival", index="lot", fits="= :subject", bounds="arrival BETWEEN max(:since + 1, :place) AND :due"
)
_OF_A_SPAN = _MEMBERS.format(
    order="time", index="time", fits="BETWEEN max(:start, :place) AND :end", bounds="arrival <= :due"
)
_COVERING = """
SELECT * FROM verdicts WHERE place = (SELECT max(place) FROM verdicts WHERE subject = :lot) AND due >= :arrival
UNION ALL
SELECT * FROM verdicts INDEXED BY verdicts_by_end WHERE end >= :time AND start <= :time AND due >= :arrival
ORDER BY place DESC
"""


class SqliteLots:
    """A verdict's `clock` is the model's `update_seq` once it was learned, for `rewind`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._execute = database.execute
        self._exists: bool | None = None
        self._first_unstamped: int | None = None

    @property
    def exists(self) -> bool:
        if self._exists is None:
            self._exists = bool(self._execute("SELECT 1 FROM sqlite_master WHERE name = 'members'").fetchone())
        return self._exists

    def reload(self) -> None:
        """After a rollback, which may have undone the tables."""
        self._exists = self._first_unstamped = None

    def open(self, meaning: str) -> int:
        for statement in _SCHEMA.split(";"):  # a script would commit
            self._execute(statement)
        self._exists = True
        if self._execute("SELECT meaning FROM members_meaning").fetchone() != (meaning,):
            for table in ("members", "members_meaning", "verdicts"):
                self._execute(f"DELETE FROM {table}")
            self._execute("INSERT INTO members_meaning VALUES (?)", (meaning,))
        return int(self._execute("SELECT ifnull(max(number) + 1, 0) FROM members").fetchone()[0])

    def enter(self, number: int, member: Member) -> None:
        self._execute("REPLACE INTO members VALUES (?, ?, ?, ?, ?)", (number, *member))

    def move(self, number: int, lot: int | None, arrival: int) -> bool:
        query = "UPDATE members SET lot = ?2, arrival = ?3 WHERE number = ?1 AND lot IS NOT ?2"
        return self._execute(query, (number, lot, arrival)).rowcount > 0

    def shift(self, first: int, records: int) -> None:
        self._execute("UPDATE members SET arrival = arrival + ? WHERE number >= ?", (records, first))

    def member(self, number: int) -> Member:
        row = self._execute("SELECT lot, time, arrival, sent FROM members WHERE number = ?", (number,)).fetchone()
        return Member._make(row or (None, None, 0, 0))

    def members(self, standing: Standing, after: tuple[int, int], most: int) -> list[tuple[int, int]]:
        values = standing.verdict._asdict() | standing._asdict() | {"place": after[0], "number": after[1], "most": most}
        return self._execute(_OF_A_LOT if standing.verdict.start is None else _OF_A_SPAN, values).fetchall()

    def first_arrival_after(self, sent: int) -> int | None:
        self._execute("CREATE INDEX IF NOT EXISTS members_by_sent ON members (sent)")  # only a cluster asks
        row = self._execute("SELECT arrival FROM members WHERE sent > ? ORDER BY sent, number", (sent,)).fetchone()
        return int(row[0]) if row else None

    def add(self, standing: Standing, kept: int) -> None:
        row = *standing.verdict[:-1], orjson.dumps(standing.verdict.group), *standing[1:]
        place = self._execute("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, NULL)", row).lastrowid
        self._first_unstamped = self._first_unstamped or place
        self._execute("DELETE FROM verdicts WHERE place <= ? - ?", (place, kept))

    def stamp(self, update_seq: int) -> None:
        if self._first_unstamped:
            self._execute("UPDATE verdicts SET clock = ? WHERE place >= ?", (update_seq, self._first_unstamped))
            self._first_unstamped = None

    def last(self, subject: int) -> Standing | None:
        row = self._execute("SELECT * FROM verdicts WHERE subject = ? ORDER BY place DESC", (subject,)).fetchone()
        return _standing(row) if row else None

    def covering(self, member: Member) -> Iterator[Standing]:
        is_coverable = member.lot is not None or member.time is not None
        return map(_standing, self._execute(_COVERING, member._asdict()).fetchall() if is_coverable else ())

    def standing(self) -> Iterator[Standing]:
        """Yield all that are kept, oldest first."""
        return map(_standing, self._execute("SELECT * FROM verdicts") if self.exists else ())

    def begin_waits(self, sent_before: int, due: int) -> None:
        self._execute(f"UPDATE verdicts SET due = ? WHERE due = {NEVER} AND sent < ?", (due, sent_before))

    def forget_verdicts(self) -> None:
        self._execute("DELETE FROM verdicts")

    def erase(self, number: int) -> None:
        if self.exists:
            self.enter(number, Member(None, None, 0, 0))

    def forget_before(self, number: int) -> None:
        if self.exists:
            self._execute("DELETE FROM members WHERE number < ?", (number,))

    def rewind(self, update_seq: int) -> None:
        if self.exists:
            self._execute("DELETE FROM verdicts WHERE clock > ?", (update_seq,))


def _standing(row: tuple[Any, ...]) -> Standing:
    subject, label, weight, is_doubt, start, end, fields, since, due, sent, source, *_ = row
    verdict = Verdict(subject, label, weight, bool(is_doubt), start, end, tuple(map(tuple, orjson.loads(fields))))
    return Standing(verdict, since, due, sent, source)
