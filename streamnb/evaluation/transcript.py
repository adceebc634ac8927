"""Every prediction of an evaluation, with the label that its event ended up with."""

from bisect import bisect_left
from itertools import compress, count
from statistics import median_high

import numpy as np

from streamnb.compiled import Array
from streamnb.evaluation.decided import Decided
from streamnb.evaluation.faults import NO_EPISODE, Timeline
from streamnb.pipeline.emit import Predictions
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.past.keys import group_names
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import Decision
from streamnb.schema.decoded import Decoded


class Transcript:
    """The join says which event a label is for. An event that comes in pieces has the prediction for its last."""

    def __init__(self, settings: PipelineSettings) -> None:
        self._settings = settings
        self.ids: list[object] = []
        self.labels: list[str | None] = []
        self.probabilities: list[Array] = []
        self.decisions: list[Array] = []
        self.lines: list[int] = []
        # These three are only kept under `[episodes]`.
        self.episodes: list[str | None] = []
        self.groups: list[str] = []
        self.times: list[int | None] = []
        self._arrivals: dict[int, int] = {}  # by place: how many predictions there were when its first late label came
        self._places: list[int] = []  # of each event's prediction, by the event's number in the ledger
        self._labeled_places: dict[int, int] = {}  # of the version that has the label, where it has been edited
        self.sensor_episodes: set[str] = set()
        self._superseded: list[int] = []  # the places of the other pieces

    def add(self, decoded: Decoded, joined: Joined, segments: list[Predictions]) -> None:
        ops = [op for predictions in segments for op in predictions.ops]
        first = len(self.labels)
        places = dict(zip(ops, count(first))) if joined.new_events or joined.edits or joined.pieces else {}
        self._places += [places[op] for op in joined.new_events]
        self.labels += [joined.ops.labels[op] for op in ops]
        self.ids += joined.ops.events.values_at(ops, self._settings.events.id_field)
        self.lines += [decoded.batch.record(joined.rows[op]).offset for op in ops]
        for predictions in segments:
            self.probabilities.append(predictions.probabilities)
            self.decisions.append(_with_earlier_alerts(joined, predictions))
        if episodes := self._settings.episodes:
            self.episodes += [each.episodes.get(place) for each in segments for place in range(len(each.ops))]
            self.groups += group_names(joined.ops.events, ops, episodes.per or ())
            self.times += decoded.times_of([joined.rows[op] for op in ops])
        for op in sorted({*joined.feedback, *joined.edits, *joined.pieces}):
            if op in joined.edits:
                self._add_version(joined.edits[op].number, places[op], op in joined.pieces)
            elif op in joined.pieces:  # it brought nothing
                self._superseded.append(places[op])
            else:
                number = joined.relabeled[op].entry.number
                label = joined.ops.labels[op]
                place = self._labeled_places.get(number, self._places[number])
                self.labels[place] = label
                if op not in joined.retaught:
                    self._arrivals.setdefault(place, first + bisect_left(ops, op))
                if label is None:
                    self._labeled_places.pop(number, None)

    def close(self) -> None:
        """Keep one prediction for each event that came in pieces."""
        if not self._superseded:
            return
        is_kept = np.ones(len(self.labels), np.bool_)
        is_kept[self._superseded] = False
        self.labels = list(compress(self.labels, is_kept))
        kept_before = np.concatenate([[0], is_kept.cumsum()]).tolist()
        self._arrivals = {kept_before[at]: kept_before[came] for at, came in self._arrivals.items() if is_kept[at]}
        self.episodes = list(compress(self.episodes, is_kept))
        self.groups = list(compress(self.groups, is_kept))
        self.times = list(compress(self.times, is_kept))
        self.ids = list(compress(self.ids, is_kept))
        self.lines = list(compress(self.lines, is_kept))
        masks = np.split(is_kept, np.cumsum([len(each) for each in self.decisions]))
        self.probabilities = [each[mask] for each, mask in zip(self.probabilities, masks)]
        self.decisions = [each[mask] for each, mask in zip(self.decisions, masks)]

    def median_delay(self) -> int:
        """Return how many other events came between an event and its label, in the median."""
        labeled = (place for place, label in enumerate(self.labels) if label is not None)
        return median_high([self._arrivals.get(place, place + 1) - place - 1 for place in labeled] or [0])

    def timeline(self, decided: Decided) -> Timeline:
        names = dict.fromkeys(filter(None, [*self.episodes, *self.sensor_episodes]))
        numbers = {name: number for number, name in enumerate(names)}
        episodes = np.array([numbers[name] if name else NO_EPISODE for name in self.episodes], np.int64)
        groups = {name: number for number, name in enumerate(dict.fromkeys(self.groups))}
        own = np.array([groups[name] for name in self.groups], np.int64)
        sensors = [numbers[name] for name in self.sensor_episodes]
        return Timeline(decided.truths, decided.alerts, episodes, own, self.times, sensors)

    def _add_version(self, number: int, place: int, is_piece: bool) -> None:
        earlier = self._places[number]
        self._places[number] = place
        if is_piece:
            self._superseded.append(earlier)
            self.labels[place] = self.labels[place] or self.labels[earlier]
        elif self.labels[earlier] is not None:
            self._labeled_places[number] = earlier


def _with_earlier_alerts(joined: Joined, predictions: Predictions) -> Array:
    """An alert on any piece is one on its event."""
    decisions = predictions.decisions
    for place, op in enumerate(predictions.ops) if joined.pieces else ():
        if op in joined.pieces and isinstance(earlier := joined.pieces[op].earlier, int):
            decisions[place] |= earlier & Decision.ALERT.value
    return decisions
