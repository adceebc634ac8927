"""The trees channel: the storage and upkeep around `tree_kernel`."""

import math

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import FeatureOptions, SomeFeature, Undo
from streamnb.model.joint import tree_kernel
from streamnb.model.joint.base import JointChannel, JointModel, byte_budget, power_of_two
from streamnb.model.joint.tree_kernel import (
    CLASS,
    FIRST_REGROWTH,
    HAND,
    LABELS,
    MISSING,
    NEXT_REGROWTH,
    NODE,
    PADDING,
    SLOTS_USED,
    TREES,
    TURN,
    UPDATE_SEQ,
    WEIGHT,
    Forest,
)
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics, with_class, with_rows
from streamnb.model.workspace import VALUES, Workspace
from streamnb.schema.values import HUGE

_MOST_ROWS = 8192
_ROW_BYTES = 2**25  # of all kept rows; past 508 sources, fewer rows are kept
_NODE_BYTES = 2**25  # of all trees; past 28 classes, they are smaller


class Trees(JointModel):
    _forest: Forest

    def __init__(self, own: JointChannel, sources: list[SomeFeature], stored: Statistics, spec: Spec) -> None:
        super().__init__(own, sources, stored, spec)
        self._channels = np.array([source.channel for source in sources])
        self._is_category = np.array([source.options.shared_value == "category" for source in sources])
        self._half_life = float(spec.model.half_life or math.inf)
        self._load(stored)

    @staticmethod
    def reads(options: FeatureOptions) -> bool:
        return options.shared_value is not None

    @staticmethod
    def applies(spec: Spec, sources: int) -> bool:
        return spec.model.interactions and sources >= 2

    @staticmethod
    def bytes(spec: Spec, sources: int, classes: int) -> int:
        rows = min(_MOST_ROWS * _row_bytes(sources), byte_budget(spec, _ROW_BYTES))
        return rows + min(2 * _MOST_ROWS * _node_bytes(classes), byte_budget(spec, _NODE_BYTES))

    @staticmethod
    def empty(sources: int, classes: int) -> Statistics:
        progress = np.zeros(6)
        progress[NEXT_REGROWTH] = FIRST_REGROWTH
        return {"progress": progress, "values": np.zeros((0, sources)), "rows": np.zeros((0, 4))} | _no_trees(classes)

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        progress = stored["progress"]
        sizes = stored["sizes"]
        classes = stored["rows"][:, CLASS]
        if not (
            (progress >= 0).all()
            and progress[LABELS] < 2**53
            and progress[TURN] < TREES
            and progress[HAND] <= progress[SLOTS_USED] == len(stored["rows"]) == len(stored["values"])
            and ((classes >= -1) & (classes < stored["counts"].shape[1]) & (classes % 1 == 0)).all()
            and (stored["rows"][:, CLASS + 1 :] >= 0).all()
            and (stored["values"] < -MISSING).all()
            and (sizes >= 0).all()
            and sizes.sum() == len(stored["thresholds"]) == len(stored["links"]) == len(stored["counts"])
            and sizes.sum() == len(stored["pass_shares"])
            and (stored["counts"] >= 0).all()
        ):
            return False
        sources, children = stored["links"].T
        ends = sizes.repeat(sizes)
        nodes = np.arange(len(ends)) - (sizes.cumsum() - sizes).repeat(sizes)
        is_leaf = (children == nodes) & (stored["thresholds"] == -MISSING) & (stored["pass_shares"] == 0)
        leads_on = (children > nodes) & (children < ends - 1)
        return bool((is_leaf | leads_on).all() and ((sources >= 0) & (sources < stored["values"].shape[1])).all())

    @staticmethod
    def without(stored: Statistics, sources: list[SomeFeature], kept: Array, update_seq: int) -> Statistics:
        return stored | {"values": stored["values"][:, kept]} | _no_trees(stored["counts"].shape[1])

    def dump(self) -> Statistics:
        forest = self._forest
        used = int(forest.progress[SLOTS_USED])
        nodes = np.concatenate([own[:size] for own, size in zip(forest.nodes, forest.sizes)], dtype=NODE)
        return {
            "progress": forest.progress,
            "values": forest.values[:, :used].T,
            "rows": forest.rows[:used],
            "sizes": forest.sizes,
            "ages": forest.ages,
            "thresholds": nodes["threshold"],
            "links": np.stack([nodes["source"], nodes["child"]], axis=1),
            "counts": np.concatenate([own[:size] for own, size in zip(forest.counts, forest.sizes)]),
            "pass_shares": np.concatenate([own[:size] for own, size in zip(forest.pass_shares, forest.sizes)]),
        }

    def add_class(self) -> None:
        stored = self.dump()
        self._load(stored | {"counts": with_class(stored["counts"])})

    def add_sources(self, sources: list[SomeFeature], update_seq: int) -> None:
        """In the rows that are kept, the new sources are missing."""
        self.sources += sources
        self._channels = np.append(self._channels, [source.channel for source in sources])
        is_category = [source.options.shared_value == "category" for source in sources]
        self._is_category = np.append(self._is_category, is_category)
        if len(self._forest.rows) == self._slots():
            values = with_rows(self._forest.values, np.full((len(sources), self._slots()), MISSING))
            self._forest = self._forest._replace(is_category=self._is_category, values=values)
        else:
            stored = self.dump()
            absent = np.full((len(stored["values"]), len(sources)), MISSING)
            self._load(stored | {"values": np.hstack([stored["values"], absent])})

    def score_and_learn(self, workspace: Workspace) -> None:
        tree_kernel.score_and_learn(
            self._forest[:],
            self._channels,
            workspace.inputs[VALUES],
            workspace.steps,
            workspace.evidence,
            self._terms_wanted(workspace),
            self.own.channel,
            workspace.update_seq,
            self._half_life,
        )

    def unlearn(self, undo: Undo) -> None:
        """Its row is found by its update_seq. If the record is lost, so is that, and an equal row does as well."""
        rows = self._forest.rows
        slots = np.flatnonzero((rows[:, CLASS] == undo.label) & (rows[:, WEIGHT] > 0))
        if undo.inputs is None:
            slots = slots[rows[slots, UPDATE_SEQ] == undo.update_seq]
        else:
            for source, values in zip(self.sources, self._forest.values):
                value = undo.inputs[VALUES, source.channel] if source.created_seq <= undo.update_seq else MISSING
                slots = slots[values[slots] == (value if abs(value) < HUGE else MISSING)]
        if len(slots):
            tree_kernel.unlearn(self._forest[:], int(slots[0]))

    def erase(self, inputs: Array) -> None:
        """A threshold is usually a point between two rows' values, but may be one of them.

        Unless a kept row has that value too, it moves to where it parts the kept rows in the same way. A category's
        threshold is only a number that stood for it.
        """
        forest = self._forest
        values = np.where(forest.is_category, np.nan, inputs[VALUES, self._channels])
        nodes = forest.nodes[:, : forest.sizes.max()]
        is_its = nodes["threshold"] == values[nodes["source"]]
        for source in np.unique(nodes["source"][is_its]).tolist():
            kept = forest.values[source, : int(forest.progress[SLOTS_USED])]
            if not (kept == values[source]).any():
                below = kept[kept < values[source]].max(initial=MISSING)
                nodes["threshold"][is_its & (nodes["source"] == source)] = max(below, -HUGE)

    def _slots(self) -> int:
        return power_of_two(byte_budget(self._spec, _ROW_BYTES) // _row_bytes(len(self.sources)), 16, _MOST_ROWS)

    def _load(self, stored: Statistics) -> None:
        """Make the working arrays, at the size that the sources, the classes and the limit allow."""
        classes = stored["counts"].shape[1]
        progress = stored["progress"].copy()
        slots = self._slots()
        kept = np.arange(len(stored["rows"]))
        if len(kept) > slots:
            kept = np.argsort(stored["rows"][:, UPDATE_SEQ], kind="stable")[-slots:]
            progress[SLOTS_USED] = slots
            progress[HAND] = 0
        progress[HAND] %= slots
        values = np.zeros((len(self.sources), slots))
        values[:, : len(kept)] = stored["values"][kept].T
        rows = np.zeros((slots, 4))
        rows[: len(kept)] = stored["rows"][kept]
        class_rows = np.bincount(rows[: len(kept), CLASS].astype(np.int64) + 1, minlength=classes + 1)[1:]
        room = power_of_two(byte_budget(self._spec, _NODE_BYTES) // _node_bytes(classes), 4, 2 * _MOST_ROWS)
        self._forest = forest = Forest(
            progress,
            self._is_category,
            values,
            rows,
            class_rows,
            stored["sizes"].copy(),
            stored["ages"].copy(),
            np.zeros((TREES, room + PADDING), NODE),
            np.zeros((TREES, room + PADDING, classes), np.float32),
            np.zeros((TREES, room + PADDING), np.float32),
        )
        for tree, (size, end) in enumerate(zip(stored["sizes"], stored["sizes"].cumsum())):
            if 0 < size <= room:
                own = slice(end - size, end)
                forest.nodes["threshold"][tree, :size] = stored["thresholds"][own]
                forest.nodes["source"][tree, :size], forest.nodes["child"][tree, :size] = stored["links"][own].T
                forest.counts[tree, :size] = stored["counts"][own]
                forest.pass_shares[tree, :size] = stored["pass_shares"][own]
            elif class_rows.any():
                tree_kernel.regrow(forest[:], tree)
            else:  # a lone leaf, which gives no evidence
                forest.nodes[tree, 0] = -MISSING, 0, 0
                forest.sizes[tree] = 1


def _no_trees(classes: int) -> Statistics:
    """A tree of no nodes is grown when it is loaded."""
    return {
        "sizes": np.zeros(TREES, np.int32),
        "ages": np.zeros(TREES),
        "thresholds": np.zeros(0),
        "links": np.zeros((0, 2), np.int32),
        "counts": np.zeros((0, classes), np.float32),
        "pass_shares": np.zeros(0, np.float32),
    }


def _row_bytes(sources: int) -> int:
    return 8 * (sources + 4)


def _node_bytes(classes: int) -> int:
    """Of one node in every tree."""
    return TREES * (NODE.itemsize + 4 * classes)
