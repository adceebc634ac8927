"""Ops: the one kind of change to a model. The library, the join and a cluster's replica all make them.

An *op* is an event and what to do with it: take back its earlier label, if it has one; erase what is left of it, if
that is asked for; score it; and learn its label, if it has one. Scoring before learning is *prequential*
(test-then-train) evaluation. The rules, and why:

1. **Ops are applied in order**, and each sees exactly the ops before it. So results never depend on how a stream is
   cut into batches, and a replay or a replica arrives at the same bits.
2. **Ops cannot fail.** Whoever makes them has had their labels admitted; see `admission`.
3. **Kernels take many ops at once, but cannot reshape the model.** So ops are cut into *segments*, before each one
   that unlearns or erases, and after each one that brings a class or a field. That op is scored by the model as it
   stood, and learned once the model has grown.
4. **One segment is in memory at a time**, since its evidence takes rows × channels × classes numbers.
5. **A late label is judged by what was known at its event's time.** The features learn it now. But the mixer trains
   on the event's *snapshot*, and the probabilities in the segment are those of the snapshot too.
6. **A masked reading is a missing one**, in scoring, learning and unlearning alike.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamnb.compiled import Array
from streamnb.model import late_labels
from streamnb.model.features.base import SomeFeatureModel, Undo
from streamnb.model.joint.base import JointModel
from streamnb.model.mixers import passage_choice
from streamnb.model.model import Model
from streamnb.model.passages import NO_PASSAGES
from streamnb.model.workspace import NOT_KEPT, RowWorkspace, UndoRecord, Workspace, new_pace
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.steps import NO_CLASS, STEP

_EVIDENCE_CELLS = 2**21  # in one segment
_TERM_CELLS = 2**23  # likewise, for the terms of tokens
_LONG_TEXTS_EXPLAINED = 64
Watcher = Callable[[dict[int, str]], Sequence[int]]  # from the visible classes to those that an alert watches


class AppliedLabel(Struct, gc=False):
    """A label that was learned, with what it takes to unlearn it."""

    label: str
    weight: float
    update_seq: int
    age: float  # the model's at the time, from which what forgetting has left of the weight follows
    undo_record: bytes | None = None  # see `UndoRecord`; None if it is lost


class EvidenceSnapshot(Struct, gc=False):
    """What the model made of an event when it came."""

    data: bytes
    classes: int
    labels_seen: int | None

    @property
    def values(self) -> Array:
        """float32 [(probabilities, *channels), class]; without channels if the mixer has no use for them."""
        return np.frombuffer(self.data, "<f4").reshape(-1, self.classes)

    @property
    def has_channels(self) -> bool:
        return len(self.data) > 4 * self.classes

    def fitted(self, rows: int, classes: int) -> bytes:
        """Return `data` in another shape. Channels and classes that did not exist at the time are zero."""
        if self.classes == classes and len(self.data) == 4 * rows * classes:
            return self.data
        values = np.zeros((rows, classes), "<f4")
        if self.data:
            kept = self.values[:rows, :classes]
            values[: len(kept), : self.classes] = kept
        return values.tobytes()


class Snapshots(NamedTuple):
    """The same, for several events."""

    values: Array  # [event, (probabilities, *channels), class]
    labels_seen: Array

    def one_by_one(self) -> list[EvidenceSnapshot]:
        pairs = zip(self.values, self.labels_seen.tolist())
        return [EvidenceSnapshot(values.tobytes(), values.shape[1], labels_seen) for values, labels_seen in pairs]


class EarlierOp(NamedTuple):
    """Stands for the snapshot of an event that is scored among the same ops, until it has been."""

    op: int


@dataclass(slots=True)
class Ops:
    """
    >>> from streamnb.model.spec import Spec
    >>> model = Model.new(Spec.read({"features": {"shift": "categorical"}, "model": {"method": "textbook"}}))
    >>> events = EventBatch([Event({"shift": name}) for name in ("day", "night", "night")])
    >>> *_, last = apply(model, Ops(events, ["good", "bad", None]))
    >>> last.workspace.probabilities.round(2).tolist()
    [[0.33, 0.67]]
    """

    events: EventBatch
    labels: list[str | None]  # to learn
    weights: list[float] | None = None  # None if all are 1
    # The rest is by op, for the few to which it applies.
    unlearn: dict[int, AppliedLabel] = field(default_factory=dict)
    erase: set[int] = field(default_factory=set)
    late: dict[int, EvidenceSnapshot | EarlierOp | None] = field(default_factory=dict)  # None if the snapshot is lost
    applied: dict[int, AppliedLabel] = field(default_factory=dict)  # to be completed as these ops are learned


class Segment(NamedTuple):
    """A run of ops that has been scored. It is only valid until the next one is asked for."""

    start: int  # its first op
    events: EventBatch
    workspace: Workspace
    feature_models: list[SomeFeatureModel]  # those that had anything to score
    joint_models: list[JointModel]
    visible: dict[int, str]
    classes: list[str]  # with the one that its last op is about to add
    truths: Array | None  # each op's class, or NO_CLASS; None if no op has a label
    snapshot_channels: int
    has_unknown_labels: bool  # some label's truth may be NO_CLASS, as when the model is not learning

    def snapshots(self, ops: Sequence[int] | Array) -> Snapshots:
        workspace = self.workspace
        rows = np.asarray(ops, np.intp) - self.start
        values = np.empty((len(rows), 1 + self.snapshot_channels, workspace.probabilities.shape[1]), np.float32)
        late_labels.take_snapshots(workspace.probabilities, workspace.evidence, rows, values)
        return Snapshots(values, workspace.steps["labels_seen"].take(rows))


def apply(
    model: Model,
    ops: Ops,
    learn: bool = True,
    explain: bool = False,
    pace: Array | None = None,
    watcher: Watcher | None = None,
) -> Iterator[Segment]:
    """Apply ops, a segment at a time as the caller asks for them. Without `learn`, they are only scored.

    A caller that scores one stream in call after call keeps a `new_pace` for it. The `watcher` changes
    predictions, through `passages`, but never what is learned.
    """
    return _Application(model, ops, learn, explain, new_pace() if pace is None else pace, watcher).segments()


def learn(model: Model, ops: Ops) -> None:
    """Apply ops whose predictions are not wanted."""
    for _ in apply(model, ops):
        pass


def apply_one(model: Model, event: EventBatch, workspace: RowWorkspace, label: int = 0, weight: float = 0.0) -> None:
    """Apply a lone op that needs no cutting: a query, or a label of a visible class that brings no field."""
    workspace.reset(label, weight)
    workspace.update_seq = model.update_seq
    _run_features(model, event, workspace, weight > 0)
    _run_mixer(model, workspace, int(weight > 0))


def learn_one(model: Model, event: EventBatch, workspace: RowWorkspace, label: int, weight: float) -> AppliedLabel:
    """Likewise, for a label that may be taken back."""
    update_seq = model.update_seq
    workspace.keep_undo_records()
    try:
        apply_one(model, event, workspace, label, weight)
        return AppliedLabel(model.classes.names[label], weight, update_seq, model.age(), workspace.undo_record())
    finally:
        workspace.undo_values = NOT_KEPT


def _run_features(model: Model, events: EventBatch, workspace: Workspace, learning: bool) -> list[SomeFeatureModel]:
    feature_models = model.feature_models_for(events, learning)
    workspace.visible = model.visible
    if model.shape.classes:
        for each in feature_models:
            each.score_and_learn(events, workspace)
        for joint in model.joint_models:
            joint.score_and_learn(workspace)
    return feature_models


def _run_mixer(model: Model, workspace: Workspace, labels: int) -> None:
    if workspace.passages is NO_PASSAGES:
        model.mixer.score_and_learn(workspace)
    else:
        passage_choice.mix_and_choose(model.mixer, workspace)
    if labels:
        model.update_seq += labels
        model.labels_since += labels


class _Application:
    def __init__(
        self, model: Model, ops: Ops, learn: bool, explain: bool, pace: Array, watcher: Watcher | None
    ) -> None:
        self._model = model
        self._pace = pace
        self._watcher = watcher
        self._ops = ops
        self._events = ops.events.as_the_model_sees_them()
        self._learn = learn
        self._explain = explain
        self._unlearning_ops = sorted(ops.erase.union(ops.unlearn)) if learn else []
        self._late_ops = sorted(ops.late)
        self._references = sorted((found.op, op) for op, found in ops.late.items() if type(found) is EarlierOp)

    def segments(self) -> Iterator[Segment]:
        ops = self._ops
        start = 0
        while start < len(ops.labels):
            if self._learn and start in ops.unlearn:
                self._unlearn(self._events.rows[start], ops.unlearn[start])
            if self._learn and start in ops.erase:
                self._erase(ops.events.rows[start])
            classes, grows = self._next_segment(start)
            segment = self._run(start, classes)
            start += len(classes)
            if not grows:
                yield segment
                continue
            label = ops.labels[start - 1] or ""
            yield self._with_newcomer(segment, label)
            self._grow_and_learn(start - 1, label)

    def _next_segment(self, start: int) -> tuple[list[int], bool]:
        """The class to learn for each op of the segment, and whether the last one needs the model to grow first."""
        model = self._model
        ops = self._ops
        stop = min(len(ops.labels), start + self._most_rows())
        if not self._learn:
            return [NO_CLASS] * (stop - start), False
        following = bisect_right(self._unlearning_ops, start)
        if following < len(self._unlearning_ops):
            stop = min(stop, self._unlearning_ops[following])
        labels = ops.labels[start:stop]
        if not (model.hidden or model.fields.may_have_candidates(ops.events)):
            try:
                return list(map(model.classes.by_spelling.__getitem__, labels)), False
            except KeyError:
                pass
        classes: list[int] = []
        for op, label in enumerate(labels, start):
            k = model.classes.find(label)
            if k is None or k in model.hidden or (label and model.fields.new_fields(ops.events.rows[op])):
                return [*classes, NO_CLASS], True
            classes.append(k)
        return classes, False

    def _most_rows(self) -> int:
        channels, classes, *_ = self._model.shape
        most = _EVIDENCE_CELLS // max(channels * classes, 1)
        if self._explain:
            tokens = sum(each.most_tokens(self._events) for each in self._model.feature_models_for(self._events, False))
            if tokens * (3 + classes) > _TERM_CELLS:
                most = min(
                    most, _LONG_TEXTS_EXPLAINED, _TERM_CELLS // (self._model.spec.limits.max_tokens * (3 + classes))
                )
        return max(most, 1)

    def _run(self, start: int, classes: list[int], already_scored: bool = False) -> Segment:
        model = self._model
        ops = self._ops
        stop = start + len(classes)
        if len(classes) > 1 or start not in ops.erase:
            model.drop_unheld_words()
        steps = np.zeros(len(classes), STEP)
        truths = np.fromiter(classes, np.int32, len(classes))
        labeled = truths != NO_CLASS
        labels = int(np.count_nonzero(labeled))
        if labels:
            steps["label"] = truths
            steps["weight"] = labeled if ops.weights is None else labeled * np.array(ops.weights[start:stop])
            steps["skips_mixer"] = already_scored
        if self._learn:  # an op that only unlearns, or whose label waits for the model to grow
            steps["skips_mixer"][0] |= ops.labels[start] is None and (start in ops.unlearn or start in ops.erase)
            steps["skips_mixer"][-1] |= ops.labels[stop - 1] is not None and classes[-1] == NO_CLASS
        workspace = model.workspace(steps)
        workspace.pace = self._pace
        if self._watcher:
            workspace.watched = self._watcher(model.visible)
        if ops.applied and labels and not ops.applied.keys().isdisjoint(range(start, stop)):
            workspace.keep_undo_records()
        if self._explain:
            workspace.keep_terms()
        events = self._events.slice(start, stop)
        segment = Segment(
            start,
            events,
            workspace,
            _run_features(model, events, workspace, labels > 0),
            model.joint_models,
            model.visible,
            model.classes.names,
            steps["label"] if labels else self._truths(start, stop),
            model.shape.channels if model.mixer.learns_from_evidence else 0,
            not self._learn,
        )
        late_ops = self._late_ops[bisect_left(self._late_ops, start) : bisect_left(self._late_ops, stop)]
        if late_ops and not already_scored:
            self._run_mixer_with_snapshots(segment, late_ops, labels)
        else:
            _run_mixer(model, workspace, labels)
        if self._references and not already_scored:
            self._resolve_references(segment)
        if workspace.keeps_undo_records:
            self._complete_applied_labels(segment)
        return segment

    def _truths(self, start: int, stop: int) -> Array | None:
        """For a segment that learns nothing."""
        labels = self._ops.labels[start:stop]
        if labels.count(None) == len(labels):
            return None
        return np.array([NO_CLASS if k is None else k for k in map(self._model.classes.find, labels)], np.int32)

    def _run_mixer_with_snapshots(self, segment: Segment, late_ops: list[int], labels: int) -> None:
        workspace = segment.workspace
        height, classes = 1 + segment.snapshot_channels, self._model.shape.classes
        blank = bytes(4 * height * classes)
        data = []
        late: list[int] = []  # see `late_labels`
        for op in late_ops:
            found = self._ops.late[op]
            if type(found) is EvidenceSnapshot:
                data.append(found.fitted(height, classes))
                late += op - segment.start, -1, -1 if found.labels_seen is None else found.labels_seen
            else:
                data.append(blank)
                late += op - segment.start, found.op - segment.start if type(found) is EarlierOp else -1, -1
        snapshots = np.frombuffer(b"".join(data), np.float32).reshape(len(data), height, classes)
        rows = np.array(late, np.int64).reshape(-1, 3)
        late_labels.restore_evidence(rows, snapshots, workspace.steps, workspace.evidence, self._model.labels_seen)
        _run_mixer(self._model, workspace, labels)
        late_labels.restore_probabilities(rows, snapshots, workspace.probabilities)

    def _resolve_references(self, segment: Segment) -> None:
        """Give late labels the snapshots of this segment's events, unless they have been learned within it."""
        stop = segment.start + len(segment.events)
        references = self._references
        own = references[bisect_left(references, (segment.start, 0)) : bisect_left(references, (stop, 0))]
        own = [(source, op) for source, op in own if op >= stop or not self._learn]
        if own:
            snapshots = segment.snapshots([source for source, _ in own])
            self._ops.late.update(zip([op for _, op in own], snapshots.one_by_one()))

    def _complete_applied_labels(self, segment: Segment) -> None:
        workspace = segment.workspace
        (rows,) = workspace.steps["weight"].nonzero()
        forgets = self._model.spec.context.forgets
        age = self._model.age()
        for number, (row, record) in enumerate(zip(rows.tolist(), workspace.undo_records(rows))):
            applied = self._ops.applied.get(segment.start + row)
            if applied is None:
                continue
            applied.update_seq = workspace.update_seq + number
            applied.age = self._model.age(labels_ago=len(rows) - 1 - number) if forgets else age
            applied.undo_record = record

    def _with_newcomer(self, segment: Segment, label: str) -> Segment:
        """The segment, with the class that its last op is about to have."""
        assert segment.truths is not None
        truths = segment.truths.copy()
        k = self._model.classes.find(label)
        truths[-1] = len(segment.classes) if k is None else k
        return segment._replace(truths=truths, classes=[*segment.classes, label] if k is None else segment.classes)

    def _grow_and_learn(self, op: int, label: str) -> None:
        model = self._model
        if model.classes.find(label) is None:
            model.add_class(label)
        if fields := model.fields.new_fields(self._ops.events.rows[op]):
            model.add_features(sorted(fields))
        self._run(op, [model.classes.add(label)], already_scored=True)
        if model.hidden:
            model.update_visible()

    def _unlearn(self, event: Event, applied: AppliedLabel) -> None:
        model = self._model
        k = model.classes.find(applied.label)
        if k is None:
            return
        remaining = 2.0 ** min(applied.age - model.age(), 0)
        weight = max(applied.weight * remaining, 1e-300)
        max_tokens = model.max_tokens_at(applied.update_seq)
        alone = EventBatch([event])
        inputs = self._inputs(alone) if applied.undo_record is None and model.joint_models else None
        undo = Undo(k, weight, remaining, applied.update_seq, UndoRecord(applied.undo_record), max_tokens, [], inputs)
        for each in model.feature_models_for(alone, learning=False):
            each.unlearn(alone, undo)
        for joint in model.joint_models:
            if joint.own.created_seq <= applied.update_seq:
                joint.unlearn(undo)
        model.mixer.unlearn(k, weight)
        model.update_seq += 1
        model.update_visible()

    def _erase(self, event: Event) -> None:
        model = self._model
        alone = EventBatch([event])
        if model.joint_models:
            inputs = self._inputs(alone)
            for joint in model.joint_models:
                joint.erase(inputs)
        for each in model.feature_models_for(alone, learning=False):
            each.erase(alone)
        model.has_unheld_words = True
        model.update_seq += 1

    def _inputs(self, event: EventBatch) -> Array:
        workspace = self._model.workspace(np.zeros(1, STEP))
        _run_features(self._model, event, workspace, learning=False)
        return workspace.inputs[:, 0]
