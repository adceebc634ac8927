"""The worksheet that one run of rows fills in as it passes through the features and then the layer."""

from typing import NamedTuple

import numpy as np

from streamnb.model.compiled import Array

# A row is scored, and then learned if its weight is positive. A row of zeros is a plain query.
STEP = np.dtype(
    [
        ("label", np.int32),
        ("flags", np.int32),
        ("weight", np.float64),
        ("seen", np.int64),  # labels held when the row was scored
        ("best", np.int32),  # the likeliest class, or -1 if there is none
        ("unscored", np.int32),  # a late label whose evidence was not saved, and so cannot train the layer
    ]
)
EVIDENCE, WARMING_UP, NOVEL, TRUNCATED = 1, 2, 4, 8
NOTHING = np.empty((0, 0))


class Trace(NamedTuple):
    """Every known token's term of the evidence."""

    text: bytes
    terms: Array  # [token, (row, start, end, *classes)], ordered by row


class Sheet:
    __slots__ = ("amounts", "clock", "decay", "evidence", "notes", "probabilities", "steps", "traces", "trust")

    def __init__(self, steps: Array, channels: int, classes: int, clock: int, decay: float) -> None:
        self.steps = steps
        self.clock = clock  # lessons applied before the first row
        self.decay = decay  # what each label leaves of those before it
        self.evidence = np.zeros((len(steps), channels, classes))
        self.probabilities = np.empty((len(steps), classes))
        self.notes = self.trust = NOTHING
        self.amounts: dict[int, Array] = {}
        self.traces: dict[int, Trace] = {}

    def keep_receipts(self) -> None:
        """Have features note what they add, where that cannot be worked out again from the event."""
        self.notes = np.zeros(self.evidence.shape[:2])

    def keep_terms(self) -> None:
        """Have the layer record each row's channel weights, and token features their terms."""
        self.trust = np.ones(self.evidence.shape[:2])

    def receipt(self, row: int) -> bytes:
        """A row's notes by channel. A channel with a list of amounts notes where, after the notes, its list starts."""
        notes = self.notes[row].copy()
        parts = [notes]
        for channel, amounts in self.amounts.items():
            start = int(notes[channel])
            notes[channel] = sum(map(len, parts))
            parts.append(amounts[start + 1 : start + 1 + int(amounts[start])])
        return b"".join([part.tobytes() for part in parts]) if notes.any() else b""
