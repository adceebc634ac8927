"""A bounded table with a row of numbers for each token.

Every row begins with FREQUENCY, LABELS and CREATED_SEQ: the weight and the number of the labels that hold the
token, and when it was added. Its owner decides what the columns from PAYLOAD on mean.

Kernels cannot allocate a larger table. One that runs out of room, or passes `max_entries`, returns to Python, which
calls `rebuild` and then the kernel again. Both happen at a label and depend only on the labels before it, so the
table is the same wherever batches end.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, Struct, helper
from streamnb.model.stats import vocabulary
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.text.documents import LONGEST_TOKEN

FREQUENCY, LABELS, CREATED_SEQ, PAYLOAD = range(4)
ENTRY_BYTES = 8 * (PAYLOAD + 1) + 64  # a row without its payload, where its letters start, and four hash slots
_STORED_COLUMNS = {"frequency": FREQUENCY, "labels": LABELS, "born": CREATED_SEQ}
_KEPT_BY_PRUNING = 0.8  # leaves newcomers room to prove themselves, and makes prunings rare
_HEADER = np.dtype(
    [
        ("size", np.int64),
        ("live", np.int64),  # entries that some label still holds; the others count as unseen
        ("max_entries", np.int64),
        ("needed_entries", np.int64),  # by the label at which the kernel stopped
        ("needed_letters", np.int64),
        ("seed", np.uint64),
    ]
)


class TableArrays(NamedTuple):
    """The table as kernels see it."""

    header: Array  # one _HEADER
    slots: Array
    letters: Array
    starts: Array
    rows: Array  # [entry, column]


class TokenTable:
    arrays: TableArrays

    def __init__(self, stored: Statistics, max_entries: int) -> None:
        """If there are more entries than `max_entries`, the rarest are pruned."""
        self._header = np.zeros(1, _HEADER)
        self._header["max_entries"] = max_entries
        self._header["seed"] = vocabulary.SEED
        self._load(stored)

    @staticmethod
    def empty(payload: int) -> Statistics:
        return {name: np.zeros(0) for name in [*_STORED_COLUMNS, "lengths"]} | {
            "letters": np.zeros(0, np.uint8),
            "counts": np.zeros((0, payload)),
            "pruned": np.zeros(1),
        }

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        lengths = stored["lengths"]
        return (
            all(len(stored[name]) == len(lengths) for name in [*_STORED_COLUMNS, "counts"])
            and all((stored[name] >= 0).all() for name in [*_STORED_COLUMNS, "pruned"])
            and bool(((lengths >= 1) & (lengths <= LONGEST_TOKEN) & (lengths % 1 == 0)).all())
            and lengths.sum() == len(stored["letters"])
        )

    @property
    def size(self) -> int:
        return int(self._header["size"][0])

    @property
    def live(self) -> int:
        return int(self._header["live"][0])

    @property
    def rows(self) -> Array:
        return self.arrays.rows[: self.size]

    @property
    def letter_bytes(self) -> int:
        return int(self.arrays.starts[self.size])

    def word(self, entry: int) -> str:
        return self._vocabulary.word(entry)

    def dump(self) -> Statistics:
        rows = self.rows
        return {name: rows[:, column] for name, column in _STORED_COLUMNS.items()} | {
            "lengths": np.diff(self.arrays.starts[: self.size + 1]).astype(np.float64),
            "letters": self.arrays.letters[: self.letter_bytes],
            "counts": rows[:, PAYLOAD:],
            "pruned": np.array([float(self.pruned)]),
        }

    @property
    def max_entries(self) -> int:
        return int(self._header[0]["max_entries"])

    def rebuild(self) -> None:
        """Prune to the limit, and make the room that the kernel asked for."""
        self._load(self.dump())

    def drop_unheld(self) -> bool:
        """Remove the entries that no label holds. Returns whether there were any."""
        if self.live == self.size:
            return False
        self._load(self.dump(), kept=self.rows[:, LABELS] > 0)
        return True

    def add_column(self) -> None:
        self.arrays = self.arrays._replace(rows=with_class(self.arrays.rows))

    def _load(self, stored: Statistics, kept: Array | None = None) -> None:
        header = self._header[0]
        limit = int(header["max_entries"])
        if kept is None:
            kept = np.ones(len(stored["lengths"]), bool)
        self.pruned = int(stored["pruned"][0])
        if len(kept) > limit:  # keep the entries that the most labels hold; among equals, the newest
            rarest = np.argsort(stored["frequency"], kind="stable")[: -max(int(limit * _KEPT_BY_PRUNING), 1)]
            kept[rarest] = False
            self.pruned += len(rarest)
        entries = np.flatnonzero(kept)
        size = len(entries)
        letters = stored["letters"][kept.repeat(stored["lengths"].astype(np.int64))]
        spare = max(min(size, limit + 1 - size), 64) + int(header["needed_entries"])
        spare_letters = len(letters) + 1024 + int(header["needed_letters"])
        self._vocabulary = words = vocabulary.Vocabulary(letters, stored["lengths"][kept], spare, spare_letters)
        rows = np.zeros((words.capacity, PAYLOAD + stored["counts"].shape[1]))
        for start in range(0, size, 4096):  # in pieces, so as not to hold a third copy of a large table
            piece = entries[start : start + 4096]
            rows[start : start + len(piece), PAYLOAD:] = stored["counts"][piece]
        for name, column in _STORED_COLUMNS.items():
            rows[:size, column] = stored[name][kept]
        self.arrays = TableArrays(self._header, words.slots, words.letters, words.starts, rows)
        header["size"] = size
        header["live"] = np.count_nonzero(rows[:size, LABELS])
        header["needed_entries"] = header["needed_letters"] = 0


@helper
def look_up(table: TableArrays, text: Array, token: Struct) -> int:
    """A token's entry, or -1."""
    return vocabulary.look_up(table.slots, table.letters, table.starts, text, token, table.header[0].seed)


@helper
def is_over_limit(table: TableArrays) -> bool:
    return bool(table.header[0].size > table.header[0].max_entries)


@helper
def has_room(table: TableArrays, bag: Array) -> bool:
    """For those of the bag's tokens that have no entry. If not, the table notes how much `rebuild` must make."""
    header = table.header[0]
    entries = letters = 0
    for i in range(len(bag)):
        if bag[i].entry < 0:
            entries += 1
            letters += bag[i].length
    if header.size + entries < len(table.starts) and table.starts[header.size] + letters + 8 <= len(table.letters):
        return True
    header.needed_entries = entries
    header.needed_letters = letters
    return False


@helper
def append(table: TableArrays, text: Array, token: Struct, update_seq: int) -> None:
    header = table.header[0]
    vocabulary.append(table.slots, table.letters, table.starts, header.size, text, token, header.seed)
    token.entry = header.size
    table.rows[token.entry, CREATED_SEQ] = update_seq
    header.size += 1


@helper
def count_label(table: TableArrays, entry: int, weight: float) -> None:
    """Note that one more label holds a token, or with a negative weight one fewer."""
    header = table.header[0]
    row = table.rows[entry]
    header.live -= row[LABELS] > 0.0
    row[LABELS] = max(row[LABELS] + (1.0 if weight > 0.0 else -1.0), 0.0)
    header.live += row[LABELS] > 0.0
    row[FREQUENCY] = max(row[FREQUENCY] + weight, 0.0) if row[LABELS] > 0.0 else 0.0
