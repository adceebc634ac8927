"""The worksheet that one run of rows fills in as it passes through the features and then the layer."""

import struct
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
_pack_step = struct.Struct("".join(STEP[name].char for name in STEP.names or ())).pack_into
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

    def receipts(self, rows: Array) -> list[bytes]:
        """Each row's notes by channel. A channel with a list of amounts notes where, after the notes, that starts."""
        notes = self.notes[rows]
        lists, sizes = [], np.full(len(rows), notes.shape[1])
        for channel, amounts in self.amounts.items():
            starts = notes[:, channel].astype(np.intp) + 1
            ends = starts + amounts[starts - 1].astype(np.intp)
            data = amounts[: ends[-1]].tobytes()
            lists.append([data[8 * start : 8 * end] for start, end in zip(starts.tolist(), ends.tolist())])
            notes[:, channel], sizes = sizes, sizes + ends - starts
        heads = notes.view(f"V{8 * notes.shape[1]}").ravel().tolist()
        return [b"".join(parts) for parts in zip(heads, *lists)] if notes.any() or lists else [b""] * len(rows)


class SingleRow(Sheet):
    """A sheet for one event after another. Allocating it, or filling it through NumPy, costs as much as a kernel."""

    __slots__ = ("_evidence_bytes", "_step_bytes", "_zeros")

    def __init__(self, channels: int, classes: int, decay: float) -> None:
        super().__init__(np.zeros(1, STEP), channels, classes, 0, decay)
        self._step_bytes, self._evidence_bytes = self.steps.data, self.evidence.ravel().view(np.uint8).data
        self._zeros = self.evidence.tobytes()

    def begin(self, label: int, weight: float, clock: int) -> None:
        _pack_step(self._step_bytes, 0, label, 0, weight, 0, 0, 0)
        self._evidence_bytes[:] = self._zeros
        self.clock = clock
