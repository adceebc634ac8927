"""The casebook: what the console shows, in SQLite. This module writes it, and `case_lists` reads it.

A single worker keeps it beside the ledger, in the same transaction, so it is checkpointed and replayed with that. A
cluster's workers each keep one of their own, from the notes that they all send.

Rows are ordered by `seq`, and expire by `number`, a place in the ledger's window. `cases` has all that is filtered on,
and `case_bodies` what is only shown, so that a search reads little. A case's `fold` is the `seq` of the first of its
near-copies, and its `wording` is a digest of its text. `label_notes` has the verdicts, the failed ones too.
When its event goes, a verdict of one of the console's actions leaves a blank row, or the action would never look done.

Most notes are the first about their event. So each call of `file` asks once which events are known, and holds new
rows back until another statement could see them.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from streamnb.pipeline.cases.folds import FOLDS_KEPT, Folds
from streamnb.pipeline.cases.notes import (
    LEARNED,
    UNCHANGED,
    WAITING,
    Arrivals,
    Case,
    EpisodeState,
    Erasure,
    Expiry,
    Note,
    Rewind,
    Verdict,
    Withdrawal,
)
from streamnb.pipeline.cases.terms import bloom_of
from streamnb.state import bulk

MOST_AT_ONCE = 10_000  # labels in one action of the console
IS_QUEUED = "is_for_review AND label IS NULL"
HAS_FAILED = f"outcome NOT IN ('{LEARNED}', '{UNCHANGED}')"
_SCHEMA = [
    """TABLE IF NOT EXISTS cases (
        seq INTEGER PRIMARY KEY, key TEXT UNIQUE, number INTEGER, time INTEGER, is_alert INTEGER, is_for_review INTEGER,
        partition TEXT, episode TEXT, fold INTEGER, wording BLOB, label TEXT, by TEXT, bloom INTEGER, facts TEXT,
        words TEXT
    )""",
    "TABLE IF NOT EXISTS case_bodies (seq INTEGER PRIMARY KEY, prediction BLOB, event BLOB, text TEXT)",
    """TRIGGER IF NOT EXISTS case_deleted AFTER DELETE ON cases
        BEGIN DELETE FROM case_bodies WHERE seq = old.seq; END""",
    "INDEX IF NOT EXISTS cases_by_number ON cases (number)",
    "INDEX IF NOT EXISTS alerts ON cases (seq, time, label, bloom, is_alert) WHERE is_alert",
    "INDEX IF NOT EXISTS reviews ON cases (seq, time, label, bloom, is_for_review) WHERE is_for_review",
    "INDEX IF NOT EXISTS folds ON cases (fold, seq, label, wording, bloom, is_for_review) WHERE is_for_review",
    "INDEX IF NOT EXISTS cases_by_episode ON cases (episode, seq, label, is_alert) WHERE episode IS NOT NULL",
    """TABLE IF NOT EXISTS label_notes (
        seq INTEGER PRIMARY KEY, key TEXT, number INTEGER, time INTEGER, outcome TEXT, label TEXT,
        by TEXT, action TEXT, seen TEXT, earlier TEXT, update_seq INTEGER, message TEXT, turn INTEGER
    )""",
    "INDEX IF NOT EXISTS label_notes_by_key ON label_notes (key)",
    "INDEX IF NOT EXISTS label_notes_by_number ON label_notes (number)",
    "INDEX IF NOT EXISTS label_notes_by_action ON label_notes (action) WHERE action IS NOT NULL",
    f"INDEX IF NOT EXISTS failures ON label_notes (seq) WHERE {HAS_FAILED}",
    """TABLE IF NOT EXISTS listed_episodes (
        seq INTEGER PRIMARY KEY, id TEXT UNIQUE, number INTEGER, first INTEGER, last INTEGER, is_open INTEGER,
        record BLOB, words TEXT, facts TEXT
    )""",
    "INDEX IF NOT EXISTS episodes_by_number ON listed_episodes (number)",
    "TABLE IF NOT EXISTS arrivals (number INTEGER PRIMARY KEY, times BLOB)",
]
_EXPIRING = "cases", "label_notes", "listed_episodes", "arrivals"
_BLANK = (
    f"UPDATE label_notes SET number = number + ?, outcome = '{UNCHANGED}',"
    " (key, time, label, by, seen, earlier, message) = (NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
    " WHERE action IS NOT NULL AND key IS NOT NULL"
)
_EARLIER_ALERTS = 10_000  # among which an episode's first are looked for
_LAST_LEARNED = f"FROM label_notes WHERE key = ? AND outcome = '{LEARNED}' ORDER BY seq DESC LIMIT 1"
_KNOWN = """
SELECT * FROM (
    SELECT column1, EXISTS (SELECT 1 FROM cases WHERE key = column1) AS is_case,
        EXISTS (SELECT 1 FROM label_notes WHERE key = column1) AS has_notes
    FROM ({})
) WHERE is_case OR has_notes
"""
_COLUMNS = {
    "cases": "seq key number time is_alert is_for_review partition episode fold wording label by bloom facts words",
    "case_bodies": "seq prediction event text",
    "label_notes": "seq key number time outcome label by action seen earlier update_seq message turn",
}
_SEQ_BITS = 24  # of a note's place in a cluster's message


class Casebook:
    def __init__(self, database: sqlite3.Connection, window: int) -> None:
        self.database = database
        self._window = window
        self._most_verdicts = 2 * (window + MOST_AT_ONCE)  # one event may be labeled without end
        for statement in _SCHEMA:
            database.execute(f"CREATE {statement}")
        tables = "cases", "label_notes", "listed_episodes"
        self.seq: int = max(database.execute(f"SELECT ifnull(max(seq), 0) FROM {t}").fetchone()[0] for t in tables)
        self._turn: int = (database.execute("SELECT turn FROM label_notes ORDER BY seq DESC").fetchone() or (0,))[0]
        self._oldest = 0
        self._folds: Folds | None = None
        # These are of one call of `file`. The sets may hold keys that have gone since.
        self._cases: set[str] = set()
        self._with_notes: set[str] = set()
        self._held: dict[str, list[tuple[object, ...]]] = {}  # by table
        self._labeled: list[tuple[str | None, str | None, str]] = []  # label, by and key, for `cases`

    def file(self, notes: Iterable[Note], offset: int | None = None) -> None:
        """In a cluster they have the `offset` of their message, so that a page's cursor holds on any worker."""
        if offset is not None:
            self.seq = offset << _SEQ_BITS
        turn = self._turn
        notes = list(notes)
        known = bulk.select(self.database, _KNOWN, [note.key for note in notes if isinstance(note, (Case, Verdict))])
        self._cases = {key for key, is_case, _ in known if is_case}
        self._with_notes = {key for key, _, has_notes in known if has_notes}
        self._held, self._labeled = {table: [] for table in _COLUMNS}, []
        for note in notes:
            match note:
                case Verdict():
                    self._add_verdict(note)
                case Case():
                    self._add_case(note)
                case EpisodeState():
                    self._add_episode(note)
                case Arrivals():
                    self.database.execute("REPLACE INTO arrivals VALUES (?, ?)", (note.number, note.times))
                case Withdrawal():
                    self._execute("UPDATE cases SET is_for_review = 0 WHERE key = ?", (note.key,))
                    self._execute("DELETE FROM cases WHERE key = ? AND NOT is_alert", (note.key,))
                case Erasure():
                    self._erase(note.key)
                case Expiry():
                    self._expire(note.oldest)
                case Rewind():
                    self._write_held()
                    _take_back(self.database, note.update_seq)
        self._write_held()
        if self._turn > max(turn, self._most_verdicts):
            self.database.execute(
                "DELETE FROM label_notes WHERE seq < (SELECT seq FROM label_notes WHERE turn > ? ORDER BY seq LIMIT 1)",
                (self._turn - self._most_verdicts,),
            )

    def arrival(self, number: int) -> int | None:
        """Return the time of a remembered event's record, if its time is that."""
        query = "SELECT * FROM arrivals WHERE number >= ? ORDER BY number LIMIT 1"
        for last, data in self.database.execute(query, (number,)).fetchall():
            times = np.frombuffer(data, "<i8")
            if last - number < len(times):
                return max(int(times[number - last - 1]), 0) or None
        return None

    def _execute(self, statement: str, values: Sequence[object]) -> sqlite3.Cursor:
        self._write_held()
        return self.database.execute(statement, values)

    def _write_held(self) -> None:
        for table, rows in self._held.items():
            if rows:
                bulk.insert(self.database, table, _COLUMNS[table], rows)
                rows.clear()
        if self._labeled:
            self.database.executemany("UPDATE cases SET label = ?, by = ? WHERE key = ?", self._labeled)
            self._labeled.clear()

    def _add_case(self, case: Case) -> None:
        execute, key = self._execute, case.key
        known = None
        if key in self._cases:
            known = execute("SELECT seq, is_alert, is_for_review FROM cases WHERE key = ?", (key,)).fetchone()
        seq, was_alert, was_for_review = known or (0, False, False)
        is_news = case.is_recalled or (case.is_alert and not was_alert) or (case.is_for_review and not was_for_review)
        if known and not is_news:
            self._bring_up_to_date(seq, case, was_for_review)
        elif is_news:
            if case.is_recalled:
                case = self._as_it_was(case)
            if known:  # it goes to the top of its lists
                execute("DELETE FROM cases WHERE seq = ?", (seq,))
            seq = self._next_seq()
            is_for_review = case.is_for_review or was_for_review
            fold = self._fold(seq, case.text) if is_for_review else (None, None)
            label = key in self._with_notes and execute(f"SELECT label, by {_LAST_LEARNED}", (key,)).fetchone()
            said = key, case.number, case.time, int(case.is_alert or was_alert), int(is_for_review)
            row = seq, *said, case.partition, case.episode, *fold, *(label or (None, None)), *_terms(case)
            self._cases.add(key)
            self._held["cases"].append(row)
            text = case.text if is_for_review else None
            self._held["case_bodies"].append((seq, case.prediction, case.event, text))

    def _as_it_was(self, case: Case) -> Case:
        query = "SELECT time, partition, episode, prediction FROM cases JOIN case_bodies USING (seq) WHERE key = ?"
        for time, partition, episode, prediction in self._execute(query, (case.key,)).fetchall():
            return replace(case, time=time, partition=partition, episode=episode, prediction=prediction)
        return replace(case, time=case.time or self.arrival(case.number))

    def _bring_up_to_date(self, seq: int, case: Case, is_for_review: bool) -> None:
        execute = self._execute
        prediction, event, text = execute("SELECT * FROM case_bodies WHERE seq = ?", (seq,)).fetchone()[1:]
        if event == case.event:
            return
        if is_for_review and text != case.text:
            text = case.text
            self._folds = None  # they may know it by its old words
            execute("UPDATE case_bodies SET text = NULL WHERE seq = ?", (seq,))
            execute("UPDATE cases SET fold = ?, wording = ? WHERE seq = ?", (*self._fold(self._next_seq(), text), seq))
        execute("UPDATE cases SET (bloom, facts, words) = (?, ?, ?) WHERE seq = ?", (*_terms(case), seq))
        execute("REPLACE INTO case_bodies VALUES (?, ?, ?, ?)", (seq, case.prediction or prediction, case.event, text))

    def _fold(self, seq: int, text: str) -> tuple[int, bytes | None]:
        """Return the fold that a text joins, or else `seq`, which it then starts; and its wording."""
        if not text:
            return seq, None
        if self._folds is None:
            firsts = self._execute(
                "SELECT fold, text FROM (SELECT fold, min(seq) AS first FROM cases INDEXED BY folds WHERE is_for_review"
                " GROUP BY fold ORDER BY fold DESC LIMIT ?) JOIN case_bodies ON seq = first WHERE text != ''"
                " ORDER BY fold",
                (FOLDS_KEPT,),
            )
            self._folds = Folds(firsts)
        return self._folds.join(seq, text), hashlib.blake2b(text.encode(), digest_size=16).digest()

    def _add_verdict(self, verdict: Verdict) -> None:
        key, by, action, seen = verdict.key, verdict.by, verdict.action, verdict.seen
        if verdict.number < self._oldest and action is None:
            return
        if key in self._with_notes and verdict.outcome != UNCHANGED:
            query = f"DELETE FROM label_notes WHERE key = ? AND outcome = '{WAITING}' RETURNING label, by, action, seen"
            for label, *sender in self._execute(query, (key,)).fetchall():
                if label == verdict.label and by is None and action is None:
                    by, action, seen = sender
        self._turn += 1
        self._with_notes.add(key)
        said = self._next_seq(), key, verdict.number, verdict.time, verdict.outcome, verdict.label, by, action, seen
        self._held["label_notes"].append((*said, verdict.earlier, verdict.update_seq, verdict.message, self._turn))
        if key in self._cases and verdict.outcome == LEARNED:
            self._labeled.append((verdict.label, verdict.label and by, key))

    def _add_episode(self, episode: EpisodeState) -> None:
        said = episode.number, episode.first, episode.last, episode.is_open, episode.record, *episode.terms
        self.database.execute(
            "INSERT INTO listed_episodes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (id)"
            " DO UPDATE SET (number, first, last, is_open, record, words, facts) = (?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            (self._next_seq(), episode.id, *said),
        )
        if episode.earlier_alerts:
            self._claim_earlier_alerts(episode)

    def _claim_earlier_alerts(self, episode: EpisodeState) -> None:
        """The alerts that led up to an episode were sent before it had a name. They are its group's last ones."""
        execute = self._execute
        query = "SELECT seq, partition FROM cases WHERE episode = ? ORDER BY seq LIMIT 1"
        for seq, partition in execute(query, (episode.id,)).fetchall():
            of_the_group = "".join(" AND instr(lower(facts), lower(?))" for _ in episode.group)
            execute(
                "UPDATE cases SET episode = ? WHERE seq IN (SELECT seq FROM"
                " (SELECT * FROM cases INDEXED BY alerts WHERE is_alert AND seq < ? ORDER BY seq DESC LIMIT ?)"
                f" WHERE partition IS ?{of_the_group} LIMIT ?) AND (time >= ?) IS NOT FALSE",
                (episode.id, seq, _EARLIER_ALERTS, partition, *episode.group, episode.earlier_alerts, episode.first),
            )

    def _erase(self, key: str) -> None:
        execute = self._execute
        execute(f"{_BLANK} AND key = ?", (self._window, key))
        execute("DELETE FROM label_notes WHERE key = ?", (key,))
        for episode, fold in execute("DELETE FROM cases WHERE key = ? RETURNING episode, fold", (key,)).fetchall():
            if fold is not None:
                self._folds = None
            if episode is not None and not execute("SELECT 1 FROM cases WHERE episode = ?", (episode,)).fetchone():
                execute("DELETE FROM listed_episodes WHERE id = ?", (episode,))  # its group may be a person

    def _expire(self, oldest: int) -> None:
        if oldest > self._oldest:
            self._oldest = oldest
            self._execute(f"{_BLANK} AND number < ?", (self._window, oldest))
            for table in _EXPIRING:
                self.database.execute(f"DELETE FROM {table} WHERE number < ?", (oldest,))

    def _next_seq(self) -> int:
        self.seq += 1
        return self.seq


def _terms(case: Case) -> tuple[int, str, str]:
    return bloom_of(case.facts), case.facts, case.words


def follow_ledger(database: sqlite3.Connection, update_seq: int) -> None:
    """Keep just the labels that the ledger in the same database has kept, having been rewound to `update_seq`."""
    if database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'cases'").fetchone():
        _take_back(database, update_seq)
        standing = "(SELECT label FROM labels WHERE labels.number = cases.number AND ended IS NULL)"
        database.execute(f"UPDATE cases SET label = {standing}, by = NULL WHERE label IS NOT {standing}")


def _take_back(database: sqlite3.Connection, update_seq: int) -> None:
    query = f"DELETE FROM label_notes WHERE update_seq > ? AND outcome = '{LEARNED}' RETURNING seq, key, earlier"
    undone = sorted(database.execute(query, (update_seq,)), reverse=True)
    labels = {key: earlier for _, key, earlier in undone}
    database.executemany(
        f"UPDATE cases SET label = ?2, by = (SELECT by {_LAST_LEARNED.replace('?', '?1')}) WHERE key = ?1",
        labels.items(),
    )
