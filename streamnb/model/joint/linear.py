"""The linear channel: the storage and upkeep around `linear_kernel`."""

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import FeatureOptions, SomeFeature, Undo
from streamnb.model.joint import linear_kernel
from streamnb.model.joint.base import JointChannel, JointModel, byte_budget, power_of_two
from streamnb.model.joint.linear_kernel import SOURCE, WEIGHTS, MemberTable
from streamnb.model.joint.members import GROUP_WORDS, WAYS, WORDS
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.workspace import NOT_KEPT, TokenTerms, Words, Workspace

_MOST_ROWS = 2**18
_TABLE_BYTES = 2**25  # past 29 classes, there are fewer rows
_BY_CLASS = "class_weights", "excesses", "usual_excesses"


class Linear(JointModel):
    def __init__(self, own: JointChannel, sources: list[SomeFeature], stored: Statistics, spec: Spec) -> None:
        super().__init__(own, sources, stored, spec)
        self._load(stored)

    @staticmethod
    def reads(options: FeatureOptions) -> bool:
        return options.shares_words

    @staticmethod
    def applies(spec: Spec, sources: int) -> bool:
        return sources >= 1

    @staticmethod
    def bytes(spec: Spec, sources: int, classes: int) -> int:
        return min(_MOST_ROWS * _row_bytes(classes), byte_budget(spec, _TABLE_BYTES))

    @staticmethod
    def empty(sources: int, classes: int) -> Statistics:
        stored: Statistics = {
            "tags": np.zeros(0, np.int32),
            "owners": np.zeros(0, np.uint8),
            "rows": np.zeros((0, 1 + classes), np.float32),
            "gain": np.ones(1),
            "labels": np.zeros(1),
        }
        return stored | {name: np.zeros(classes) for name in _BY_CLASS}

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        return bool(
            len(stored["tags"]) == len(stored["owners"]) == len(stored["rows"])
            and {len(stored[name]) for name in _BY_CLASS} == {stored["rows"].shape[1] - 1}
            and stored["tags"].all()
            and (stored["rows"][:, 0] >= 0).all()
            and all((stored[name] >= 0).all() for name in ("class_weights", "usual_excesses", "labels"))
            and 1 <= stored["gain"][0] < 2**30
        )

    @staticmethod
    def without(stored: Statistics, sources: list[SomeFeature], kept: Array, update_seq: int) -> Statistics:
        dropped = [source.channel & 0xFF for source, is_kept in zip(sources, kept) if not is_kept]
        rows = ~np.isin(stored["owners"], dropped)
        return stored | {name: stored[name][rows] for name in ("tags", "owners", "rows")}

    def dump(self) -> Statistics:
        table = self._table
        used = np.flatnonzero(table.tags != 0)
        return table._asdict() | {
            "tags": table.tags[used].view(np.int32),
            "owners": table.owners[used],
            "rows": table.rows.take(used, axis=0),
        }

    def add_class(self) -> None:
        stored = self.dump()
        self._load(stored | {name: with_class(stored[name]) for name in ("rows", *_BY_CLASS)})

    def add_sources(self, sources: list[SomeFeature], update_seq: int) -> None:
        self.sources += sources

    def score_and_learn(self, workspace: Workspace) -> None:
        rows, _, classes = workspace.evidence.shape
        column = _joined(workspace.words)
        terms = residuals = NOT_KEPT
        if workspace.keeps_terms:
            most = sum(min(len(each.text) // 2, rows * each.max_tokens) + rows for each in workspace.words)
            terms = np.empty((most + 1, 3 + classes))
        if workspace.keeps_undo_records:
            residuals = np.zeros((rows, 1 + classes))
        written = linear_kernel.score_and_learn(
            self._table[:],
            column,
            workspace.steps,
            workspace.evidence,
            workspace.starts,
            workspace.passages[:],
            terms,
            residuals,
            self.own.channel,
            workspace.decay,
        )
        if workspace.keeps_terms:
            workspace.token_terms[self.own.channel] = TokenTerms(column[0], terms[:written])
        if workspace.keeps_undo_records:
            workspace.add_undo_lists(self.own.channel, residuals)

    def unlearn(self, undo: Undo) -> None:
        class_weights = self._table.class_weights
        class_weights[undo.label] = max(class_weights[undo.label] - undo.weight, 0)
        record = undo.record.list_of(self.own.channel)
        if len(record):
            residual = record[1 : 1 + min(int(record[0]), len(class_weights))]
            linear_kernel.unlearn(self._table[:], _joined(undo.words), residual, undo.remaining)

    def _load(self, stored: Statistics) -> None:
        classes = len(stored["class_weights"])
        size = power_of_two(byte_budget(self._spec, _TABLE_BYTES) // _row_bytes(classes), WAYS, _MOST_ROWS)
        rows = np.zeros((size, WEIGHTS + classes), np.float32)
        tags = np.zeros(size, np.uint32)
        others = {name: stored[name].copy() for name in ("gain", "labels", *_BY_CLASS)}
        self._table = MemberTable(rows, tags, np.zeros(size, np.uint8), **others)
        if len(stored["tags"]):
            copies = (np.array(stored[name], order="C") for name in ("rows", "owners"))
            linear_kernel.fill(self._table[:], stored["tags"].astype(np.uint32), *copies)


def _joined(columns: list[Words]) -> tuple[bytes, bytes, bytes, Array]:
    """The fields of `linear_kernel.Texts`."""
    sources = []
    position = group = 0
    for each in columns:
        first_set = GROUP_WORDS if each.characters is None else WORDS
        sources.append(
            (each.channel, position, group if each.per else -1, each.shortest_token, each.max_tokens, first_set)
        )
        position += len(each.text)
        group += len(each.groups)
    return (
        b"".join([each.text for each in columns]),
        b"".join([each.characters or each.text for each in columns]),
        b"".join([each.groups for each in columns]),
        np.array(sources, SOURCE),
    )


def _row_bytes(classes: int) -> int:
    return 4 * (WEIGHTS + classes) + 4 + 1  # with its tag and its owner
