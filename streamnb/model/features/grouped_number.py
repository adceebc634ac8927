"""A `number` with `per`: each reading is standardised by its group before any channel sees it."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features import group_kernel
from streamnb.model.features.base import Context, Feature, Size, SomeFeature, TableSize, Undo
from streamnb.model.features.group_kernel import AGE, DEVIATION, FAULT_CODES, MEAN, RESUME, STANDARDISED, WIDTH
from streamnb.model.features.groups import GroupReader
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.weighted_number import Numbers
from streamnb.model.stats import fault_codes
from streamnb.model.stats import moments as welford
from streamnb.model.stats.arrays import Statistics
from streamnb.model.stats.token_table import ENTRY_BYTES, LABELS, PAYLOAD, TokenTable
from streamnb.model.text.documents import LONGEST_TOKEN
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch
from streamnb.schema.steps import STEP
from streamnb.schema.values import HUGE
from streamnb.sections import Table

_PREFIX = "group_"  # of the table's stored arrays
_GROUP_BYTES = ENTRY_BYTES + 8 * WIDTH


class GroupedNumber(Numbers):
    shared = False

    def __init__(
        self, features: Sequence[Feature[ReadingOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._groups = GroupReader(features[0].options.other_fields)
        self._table = TokenTable(_table_of(stored[0]), context.limits.max_features)
        self._age = stored[0]["age"].copy()
        self._undo_channel = features[0].channel + 2  # the one that `Numbers` leaves unused

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return super().empty(feature, classes) | _prefixed(TokenTable.empty(WIDTH)) | {"age": np.zeros(1)}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        table = _table_of(stored)
        codes_are_sound = fault_codes.is_sound(table["counts"][:, FAULT_CODES - PAYLOAD :], 1)
        moments_are_sound = welford.is_sound(table["counts"][:, : AGE - PAYLOAD].T)
        return super().is_sound(stored) and TokenTable.is_sound(table) and codes_are_sound and moments_are_sound

    def dump(self, index: int) -> Statistics:
        return super().dump(index) | _prefixed(self._table.dump()) | {"age": self._age}

    def size(self) -> Size:
        own = super().size()
        return Size(own.fixed + _GROUP_BYTES * (self._table.size + 64) + self._table.letter_bytes, own.per_class)

    def growth(self, events: EventBatch) -> Array:
        letters = group_kernel.unseen_bytes(self._table.arrays[:], self._groups.column(events), len(events))
        adds = (letters > 0) & (np.abs(self.column(events)[:, 0]) < HUGE)
        return np.stack([adds * (_GROUP_BYTES + letters), np.zeros_like(letters)], axis=1)

    def most_growth(self, labels: int) -> Size:
        return Size((_GROUP_BYTES + LONGEST_TOKEN) * labels, 0)

    def read(self, events: EventBatch) -> Array:
        self._groups.column(events)  # so that a bad group is noticed with the rest
        return super().read(events)

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        results = np.empty((len(events), DEVIATION + 1))
        update_seq = workspace.update_seq
        while not group_kernel.standardise_and_learn(
            self._table.arrays[:],
            self._age,
            self._groups.column(events),
            self.column(events),
            workspace.steps,
            results,
            workspace.cursor,
            update_seq,
            workspace.decay,
        ):
            self._table.rebuild()
            update_seq = RESUME
        self._score_and_learn(results[:, [STANDARDISED]].copy(), workspace)
        workspace.group_scales[self.features[0].name] = results[:, MEAN:]
        if workspace.keeps_undo_records:
            workspace.add_undo_lists(self._undo_channel, results[:, :MEAN])

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        x = self.column(event)[0, 0]
        if self.features[0].created_seq > undo.update_seq or not abs(x) < HUGE:
            return
        results = undo.record.list_of(self._undo_channel)[:2]
        if not len(results):  # the group's scale is now not quite what it was
            workspace = Workspace(np.zeros(1, STEP), 0, 0, 1.0, 1.0)
            results = np.empty((1, DEVIATION + 1))
            arguments = self._groups.column(event), self.column(event), workspace.steps, results, workspace.cursor
            group_kernel.standardise_and_learn(self._table.arrays[:], self._age, *arguments, 0, 1.0)
            results = np.array([results[0, STANDARDISED], x])
        standardised, learned = results.tolist()
        group_kernel.unlearn(
            self._table.arrays[:], self._age, self._groups.column(event), learned, undo.weight, undo.update_seq
        )
        self._unlearn(np.array([standardised]), undo)

    def erase(self, event: EventBatch) -> None:
        """Its fault codes are in its groups' deviations, and not the event's readings."""

    def drop_unheld(self) -> None:
        self._table.drop_unheld()

    def observe_groups(self, events: EventBatch) -> list[bytes]:
        return self._groups.by_row(events)

    def learned_ranges(self) -> None:
        """Its moments are in its groups' deviations, and not in the readings' units."""

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        by_class = super().summarise_classes(index, classes)
        return {name: own | {"unit": "its group's deviations"} for name, own in by_class.items()}

    def table_size(self) -> TableSize:
        return TableSize(self._table.live, self._table.pruned)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        """As the group with the most labels would give them."""
        drawn = super().sample(index, label, count, random)
        if None in drawn or not self._table.live:
            return [None] * count
        weight, mean, squares, _ = self._table.rows[self._commonest_group(), PAYLOAD:AGE]
        return cast(list[float], (mean + np.array(drawn) * np.sqrt(squares / max(weight, 1e-300))).tolist())

    def sample_other_fields(self) -> Table:
        return self._groups.values(self._table.word(self._commonest_group())) if self._table.live else {}

    def _commonest_group(self) -> int:
        return int(self._table.rows[:, LABELS].argmax())


def _prefixed(table: Statistics) -> Statistics:
    return {_PREFIX + name: array for name, array in table.items()}


def _table_of(stored: Statistics) -> Statistics:
    return {name.removeprefix(_PREFIX): array for name, array in stored.items() if name.startswith(_PREFIX)}
