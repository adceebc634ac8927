"""The arrays that a run of rows fills in as it passes through the features, and then the mixer.

Scoring writes here and nowhere else, so callers with a workspace each can score at the same time.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.passages import NO_PASSAGES
from streamnb.schema.steps import STEP

NOT_KEPT = np.empty((0, 0))
# The planes of `inputs`: each reading, or a code for each category; and the readings that can be trusted.
VALUES, SOUND_READINGS = range(2)
SCORED, LEARNED = range(2)  # the readings of a text
_NO_INPUTS = np.empty((2, 0, 0))
_pack_step = struct.Struct("".join(STEP[name].char for name in STEP.names or ())).pack_into


def new_pace() -> Array:
    """Where a mixer notes how labels keep pace with one asker's events; see `mixers.runs`."""
    return np.zeros(3)


class TokenTerms(NamedTuple):
    """Each token's term of one channel's evidence."""

    text: bytes
    terms: Array  # [token, (row, start in `text`, end, *classes)], ordered by row
    leaves_a_rest: bool = False  # the tokens that are absent have a say too


class Words(NamedTuple):
    """A feature's column of documents, as it hands them to the linear channel."""

    name: str
    channel: int
    text: bytes  # see text/documents.py
    characters: bytes | None  # `text` with its punctuation, byte for byte; None if it is not free text
    shortest_token: int
    max_tokens: int
    per: list[str]
    groups: bytes  # documents too; empty without `per`


class Workspace:
    __slots__ = (
        "cursor",
        "decay",
        "evidence",
        "group_scales",
        "inputs",
        "mixer_weights",
        "numeric_share",
        "pace",
        "passages",
        "probabilities",
        "source_terms",
        "starts",
        "steps",
        "token_terms",
        "undo_lists",
        "undo_values",
        "unknown_shares",
        "update_seq",
        "visible",
        "watched",
        "words",
    )

    def __init__(
        self,
        steps: Array,
        channels: int,
        classes: int,
        decay: float,
        numeric_share: float,
        has_joint_models: bool = False,
    ) -> None:
        self.steps = steps  # [row], of STEP
        self.evidence = np.zeros((len(steps), channels, classes))
        self.probabilities = np.empty((len(steps), classes))
        self.update_seq = 0  # the model's, before the first row
        self.decay = decay  # what each label leaves of those before it
        self.numeric_share = numeric_share  # 1/√(numeric features): together they get about as much say as one
        self.pace = new_pace()  # or that of the stream which these rows are part of
        self.cursor = np.zeros(8, np.int64)  # where a kernel that has to stop halfway keeps its place
        # What features leave for the joint models. `inputs` is [plane, row, a feature's first channel]; NaN is missing.
        self.inputs = np.empty((2, len(steps), channels)) if has_joint_models else _NO_INPUTS
        self.inputs.fill(np.nan)
        self.words: list[Words] = []
        self.group_scales: dict[str, Array] = {}  # by the name of a reading with `per`: [row, (mean, deviation)]
        # [row, channel, (SCORED, LEARNED)]: where the row's document starts in that text. Respacing parts them.
        self.starts = np.empty((len(steps), channels, 2), np.int64)
        # The classes that predictions show, and those that an alert watches; text features offer `passages` by them.
        self.visible: dict[int, str] = {}
        self.watched: Sequence[int] = ()
        self.passages = NO_PASSAGES
        # [row, channel]. Only features with a vocabulary write here: the share of the row's tokens that it lacks.
        self.unknown_shares = np.empty((len(steps), channels))
        # For undo records: one value for each [row, channel]; or for a channel, a list for each label. The lists lie
        # end to end, each after its length, and `undo_values` says where that is.
        self.undo_values = NOT_KEPT
        self.undo_lists: dict[int, Array] = {}
        # For explanations: the weights that each row was scored with, as [row, channel], and terms by channel.
        self.mixer_weights = NOT_KEPT
        self.token_terms: dict[int, TokenTerms] = {}
        self.source_terms: dict[int, Array] = {}

    @property
    def keeps_undo_records(self) -> bool:
        return self.undo_values is not NOT_KEPT

    @property
    def keeps_terms(self) -> bool:
        return self.mixer_weights is not NOT_KEPT

    @property
    def wants_inputs(self) -> bool:
        return self.inputs is not _NO_INPUTS

    def add_undo_lists(self, channel: int, lists: Array) -> None:
        """Lists that are all of one length, as [row, item]."""
        rows, length = lists.shape
        self.undo_values[:, channel] = np.arange(0, rows * (1 + length), 1 + length)
        joined = np.empty((rows, 1 + length))
        joined[:, 0] = length
        joined[:, 1:] = lists
        self.undo_lists[channel] = joined.ravel()

    def keep_undo_records(self) -> None:
        """Have features note what they add, where that cannot be worked out again from the event."""
        self.undo_values = np.zeros(self.evidence.shape[:2])

    def keep_terms(self) -> None:
        self.mixer_weights = np.ones(self.evidence.shape[:2])

    def undo_records(self, rows: Array) -> list[bytes]:
        """For each of these labeled rows, float64s: a value for each channel, and then the channels' lists.

        The value of a channel that has a list is where in the record that starts. `UndoRecord` reads this.
        """
        values = self.undo_values.take(rows, 0)
        if not self.undo_lists and not np.count_nonzero(values):
            return [b""] * len(rows)
        lists = []
        sizes = np.full(len(rows), values.shape[1])
        for channel, numbers in self.undo_lists.items():
            starts = values[:, channel].astype(np.intp) + 1
            ends = starts + numbers[starts - 1].astype(np.intp)
            data = numbers[: ends[-1]].tobytes()
            lists.append([data[8 * start : 8 * end] for start, end in zip(starts.tolist(), ends.tolist())])
            values[:, channel] = sizes
            sizes = sizes + ends - starts
        heads = values.view(f"V{8 * values.shape[1]}").ravel().tolist()
        return [b"".join(parts) for parts in zip(heads, *lists)]


class UndoRecord:
    """What one label added. It is empty if nothing was noted; a feature then works that out afresh."""

    def __init__(self, data: bytes | None) -> None:
        self.values = np.frombuffer(data or b"").copy()  # by channel

    def list_of(self, channel: int) -> Array:
        """A channel's list, followed by whatever comes after it."""
        if channel >= len(self.values) or not self.values[channel]:
            return self.values[:0]
        return self.values[int(self.values[channel]) :]


class RowWorkspace(Workspace):
    """For one event after another. Allocating a workspace, or filling it through NumPy, costs as much as a kernel."""

    __slots__ = ("_evidence_bytes", "_step_bytes", "_zeros")

    def __init__(self, channels: int, classes: int, decay: float, numeric_share: float, has_joint_models: bool) -> None:
        super().__init__(np.zeros(1, STEP), channels, classes, decay, numeric_share, has_joint_models)
        self._step_bytes = self.steps.data
        self._evidence_bytes = self.evidence.ravel().view(np.uint8).data
        self._zeros = self.evidence.tobytes()

    def reset(self, label: int = 0, weight: float = 0.0) -> None:
        _pack_step(self._step_bytes, 0, label, 0, weight, 0, 0, 0, 0)
        self._evidence_bytes[:] = self._zeros
        self.inputs.fill(np.nan)
        self.words.clear()
        self.passages = NO_PASSAGES

    def undo_record(self) -> bytes:
        """As `undo_records` would give it. The lists are then dropped."""
        values = self.undo_values[0]
        lists = []
        size = len(values)
        for channel, numbers in self.undo_lists.items():
            lists.append(numbers[1 : 1 + int(numbers[0])].tobytes())
            values[channel] = size
            size += len(lists[-1]) // 8
        self.undo_lists.clear()
        return b"".join([values.tobytes(), *lists])
