"""Counts of what became of records: of one batch, or of all that a process has delivered.

They are not checkpointed, since a replay must not count twice.
"""

from collections import Counter
from copy import copy
from itertools import islice

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import counted, shown
from streamnb.model.model import Model
from streamnb.model.ops import Segment
from streamnb.pipeline.health.input_health import FieldsByOp
from streamnb.pipeline.join.joined import Joined, Remark, Repeat
from streamnb.schema.events import EventBatch
from streamnb.schema.fields import misspelling
from streamnb.schema.steps import NO_CLASS
from streamnb.sections import did_you_mean

OUTCOMES = "predicted", "learned", "joined", "corrected", "retracted", "erased", "assembled", "ignored", "rejected"
_FIELD_NAMES_KEPT = 5000
_WHAT_BECAME_OF = {
    Repeat.SAME: "equal to an earlier one in every field, and not learned again",
    Repeat.OUTDATED: "taken before, and not applied again, since that would undo a later label or edit. To change a "
    "label back, send it with its id alone",
    Repeat.ERASED: "of an erased event, and ignored",
    Repeat.DIFFERENT: "with a remembered id but other features. The first version stands, and any label went to that. "
    'To take the latest version, set on_repeat = "replace" under [feedback]',
    Repeat.EDITED: "with a remembered id but other features, and taken as its latest version. A label that it had "
    "stays with the version that it was given for",
}
_WHY_NO_LABEL = {
    Remark.EARLY: "with no remembered event. Any that come within feedback.wait records are covered",
    Remark.DOUBT: 'that some part of a lot is bad, which labels none (lot_verdict = "any")',
}


class _Tally(Counter[str]):
    """Each batch makes several, so it leaves out the slow ways in which a Counter can be made."""

    __init__ = dict.__init__


class Counters:
    def __init__(self) -> None:
        self.outcomes = _Tally(dict.fromkeys(OUTCOMES, 0))
        self.reasons = _Tally()
        self.repeats = _Tally()  # by `Repeat`
        self.remarks = _Tally()  # by `Remark`
        self.predictions = _Tally()  # these three by class
        self.labels = _Tally()
        self.label_weights = _Tally()
        self.missing = _Tally()  # these two by feature
        self.novel = _Tally()
        self.novel_events = 0
        self.scored = 0  # events that came with their own features
        self.alerts = 0
        self.reviews = 0
        self.episodes = 0  # that opened
        self._field_names: set[str] = set()  # a sample, for hints about a misspelled feature

    def add(self, other: "Counters") -> None:
        for name, own in vars(self).items():
            for key, count in getattr(other, name).items() if type(own) is _Tally else ():
                own[key] += count
        self.scored += other.scored
        self.alerts += other.alerts
        self.reviews += other.reviews
        self.episodes += other.episodes
        self.novel_events += other.novel_events
        if other._field_names:
            self._field_names.update(islice(other._field_names, max(_FIELD_NAMES_KEPT - len(self._field_names), 0)))

    def snapshot(self) -> "Counters":
        twin = Counters()
        vars(twin).update({name: copy(value) for name, value in vars(self).items() if not name.startswith("_")})
        return twin

    def count_outcomes(self, joined: Joined) -> None:
        own = len(joined.ops.labels) - len(joined.feedback)
        feedback = list(joined.feedback.values())
        predicted = joined.ops.labels.count(None) - feedback.count("retracted")
        self.scored += own
        self.outcomes["predicted"] += predicted
        self.outcomes["learned"] += own - predicted
        if joined.repeats:
            self.repeats.update(joined.repeats)
        if joined.remarks:
            self.remarks.update(joined.remarks)
        if feedback or joined.outcomes or joined.dead:
            self.outcomes.update(feedback)
            self.outcomes.update(joined.outcomes)
            self.outcomes["rejected"] += len(joined.dead)
            self.reasons.update(letter.reason for letter in joined.dead)

    def count_labels(self, joined: Joined, segment: Segment) -> None:
        if segment.truths is None:
            return
        own = slice(segment.start, segment.start + len(segment.truths))
        ops = joined.ops
        truths = segment.truths
        if joined.retaught:
            truths = np.where(np.isin(np.arange(own.start, own.stop), joined.retaught), NO_CLASS, truths)
        _count(self.labels, segment.classes, truths)
        _count(self.label_weights, segment.classes, truths, ops.weights[own] if ops.weights else None)
        if segment.has_unknown_labels:  # a cluster has yet to add their class
            self.labels.update(label for label, k in zip(ops.labels[own], segment.truths.tolist()) if label and k < 0)

    def count_predictions(self, best: Array, classes: list[str]) -> None:
        _count(self.predictions, classes, best)

    def count_novel(self, novel: FieldsByOp) -> None:
        self.novel_events += len(novel)
        for names in novel.values():
            self.novel.update(names)

    def count_missing(self, joined: Joined, segment: Segment, model: Model) -> None:
        """Of the events themselves: a remembered one was counted when it came."""
        ops = range(segment.start, segment.start + len(segment.events))
        for feature_model in segment.feature_models:
            missing = None if feature_model.is_derived else feature_model.missing(segment.events)
            if missing is not None:
                if joined.feedback:
                    missing = missing[joined.is_of_an_event[ops.start : ops.stop]]
                counts = missing.sum(axis=0).tolist()
                self.missing.update({each.name: n for each, n in zip(feature_model.features, counts) if n})
        if segment.feature_models is not model.feature_models:  # the others' fields were in none of the events
            events = sum(op not in joined.feedback for op in ops)
            idle = set(model.feature_models).difference(segment.feature_models)
            self.missing.update({each.features[0].name: events for each in idle})

    def sample_field_names(self, events: EventBatch) -> None:
        room = max(_FIELD_NAMES_KEPT - len(self._field_names), 0)
        self._field_names.update(name[:200] for name in islice(events.field_names(), room))

    def about_repeats(self) -> list[str]:
        """A sentence for each way in which records have repeated earlier ones, or verdicts have labeled nothing."""
        counts = {repeat: self.repeats[repeat] for repeat in Repeat if self.repeats[repeat]}
        sentences = [f"{counted(count, 'record')} {_WHAT_BECAME_OF[repeat]}" for repeat, count in counts.items()]
        return sentences + [f"{counted(n, 'verdict')} {_WHY_NO_LABEL[Remark(why)]}" for why, n in self.remarks.items()]

    def absent_features(self, model: Model) -> list[str]:
        """A sentence for each configured feature that has never had a value."""
        if not self.scored:
            return []
        fields = model.fields
        matched = set(map(fields.config_key, self._field_names | fields.known))
        absent = [name for name in fields.plain if self.missing[name] == self.scored]
        absent += [pattern for pattern in fields.patterns if pattern not in matched]
        others = self._field_names - fields.known - set(model.spec.events.reserved_fields)
        events = counted(self.scored, "event")
        sentences = []
        for name in absent:
            sources = fields.sources.get(name, [name])
            place = "" if sources == [name] else f" (from {' or '.join(map(shown, sources))})"
            hint = did_you_mean(sources[0], others.difference(sources))
            sentences.append(f"the feature {shown(name)}{place} had no value in {events}{hint}")
        return sentences

    def misspelled_fields(self, model: Model) -> list[str]:
        """An event may rightly lack a label, an id or a weight. So this only speaks up if a field is nearly one."""
        names = model.spec.events
        others = self._field_names - model.fields.known - set(names.reserved_fields)
        wanted = {"id": names.id_fields, "label": names.label_fields}
        if names.label_weight:
            wanted["label_weight"] = [names.label_weight]
        return [
            f"none of {counted(self.scored, 'event')} had the field {shown(fields[0])} (events.{key}){hint}"
            for key, fields in wanted.items()
            if self._field_names.isdisjoint(fields) and (hint := misspelling(fields, others))
        ]


def _count(counter: Counter[str], names: list[str], classes: Array, weights: list[float] | None = None) -> None:
    counts = np.bincount(classes + 1, weights).tolist()[1:]  # the first is of NO_CLASS
    for name, count in zip(names, counts):
        if count:
            counter[name] += count
