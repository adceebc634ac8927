"""The covariance channel: the storage and upkeep around `covariance_kernel`."""

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import FeatureOptions, SomeFeature, Undo
from streamnb.model.joint import covariance_kernel
from streamnb.model.joint.base import JointChannel, JointModel
from streamnb.model.joint.covariance_kernel import (
    FIRST_FACTORING,
    FIRST_PERIOD,
    SINCE_SEQ,
    VARYING,
    WAIT,
    Choice,
    CoMoments,
)
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import NOT_KEPT, SOUND_READINGS, Workspace

MOST_CHOSEN = 64  # the cost of a row grows with the square of this
_BY_CLASS = "weights", "scales", "means", "squares", "centres", "whitening", "log_spreads"


class Covariance(JointModel):
    """Co-moments only mean something for one set of sources, so when that changes they start afresh.

    A model with no more than MOST_CHOSEN sources has them all chosen, and stores no `Choice`.
    """

    def __init__(self, own: JointChannel, sources: list[SomeFeature], stored: Statistics, spec: Spec) -> None:
        super().__init__(own, sources, stored, spec)
        self._load(stored)

    @staticmethod
    def reads(options: FeatureOptions) -> bool:
        return options.shared_value == "reading"

    @staticmethod
    def applies(spec: Spec, sources: int) -> bool:
        return spec.model.interactions and sources >= 2

    @staticmethod
    def bytes(spec: Spec, sources: int, classes: int) -> int:
        return 16 * classes * (min(sources, MOST_CHOSEN) + 1) ** 2 + 16 * sources * (sources > MOST_CHOSEN)

    @staticmethod
    def empty(sources: int, classes: int) -> Statistics:
        chosen = min(sources, MOST_CHOSEN)
        stored = {"progress": np.zeros(4), "readings": np.zeros(chosen)}
        stored |= {name: np.zeros(classes) for name in ("weights", "scales")}
        stored |= {name: np.zeros((classes, chosen)) for name in ("means", "centres", "log_spreads")}
        stored |= {name: np.zeros((classes, chosen, chosen)) for name in ("squares", "whitening")}
        if sources > chosen:
            stored |= _first_choice(sources)
        stored["progress"][WAIT] = FIRST_FACTORING
        return stored

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        classes = {len(stored[name]) for name in _BY_CLASS}
        if "chosen" in stored and len(set(stored["chosen"].tolist()) & set(range(len(stored["merits"])))) < MOST_CHOSEN:
            return False
        return len(classes) == 1 and all((stored[name] >= 0).all() for name in ("progress", "weights", "scales"))

    @staticmethod
    def without(stored: Statistics, sources: list[SomeFeature], kept: Array, update_seq: int) -> Statistics:
        afresh = Covariance.empty(int(kept.sum()), len(stored["weights"]))
        afresh["progress"][SINCE_SEQ] = update_seq
        return afresh

    def dump(self) -> Statistics:
        return self._moments._asdict() | (self._choice._asdict() if len(self.sources) > MOST_CHOSEN else {})

    def add_class(self) -> None:
        stored = self.dump()
        new = self.empty(len(self.sources), 1)
        self._load(stored | {name: np.concatenate([stored[name], new[name]]) for name in _BY_CLASS})
        if self._moments.progress[VARYING]:  # the new class needs factors at once
            covariance_kernel.factor(self._moments[:])

    def add_sources(self, sources: list[SomeFeature], update_seq: int) -> None:
        """Those that find a place count as constant. The kernel starts afresh at their first reading."""
        stored = self.empty(len(self.sources) + len(sources), len(self._moments.weights))
        for name, array in self.dump().items():
            stored[name][tuple(map(slice, array.shape))] = array
        if len(self.sources) < MOST_CHOSEN:
            stored["progress"][SINCE_SEQ] = update_seq  # earlier undo records are of another length
        self.sources += sources
        self._load(stored)

    def score_and_learn(self, workspace: Workspace) -> None:
        learned = NOT_KEPT
        if workspace.keeps_undo_records:
            learned = np.zeros((len(workspace.steps), 1 + len(self._choice.chosen)))
        terms = self._terms_wanted(workspace)
        covariance_kernel.score_and_learn(
            self._moments[:],
            self._choice[:],
            self._channels,
            workspace.inputs[SOUND_READINGS],
            workspace.steps,
            workspace.evidence,
            terms,
            learned,
            self.own.channel,
            workspace.update_seq,
            workspace.decay,
        )
        if len(self.sources) > MOST_CHOSEN:  # or with few labels, the mixer would make too much of so small a part
            share = MOST_CHOSEN / len(self.sources)
            workspace.evidence[:, self.own.channel] *= share
            terms *= share
        if workspace.keeps_undo_records:
            workspace.add_undo_lists(self.own.channel, learned)

    def unlearn(self, undo: Undo) -> None:
        """If the label's record is lost, it stays: subtracting a row that was not added could spoil the co-moments."""
        chosen = len(self._choice.chosen)
        learned = undo.record.list_of(self.own.channel)[: 1 + chosen]
        if undo.update_seq >= self._moments.progress[SINCE_SEQ] and len(learned) > chosen and learned[0]:
            own = self._moments
            # In format 2, NaN stood for a source that had had no reading yet.
            readings = np.where(np.isnan(learned[1:]), own.means[undo.label], learned[1:])
            covariance_kernel.unlearn(own[:], readings, undo.label, undo.weight)

    def _load(self, stored: Statistics) -> None:
        self._channels = np.array([source.channel for source in self.sources])
        stored = _first_choice(len(self.sources)) | stored
        self._moments = CoMoments(*(stored[name].copy() for name in CoMoments._fields))
        self._choice = Choice(*(stored[name].copy() for name in Choice._fields))


def _first_choice(sources: int) -> Statistics:
    chosen = np.arange(min(sources, MOST_CHOSEN), dtype=np.int32)
    return Choice(chosen, np.full(2, float(FIRST_PERIOD)), np.zeros((sources, 2)))._asdict()
