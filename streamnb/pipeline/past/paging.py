"""The stage that takes each prediction to its group's `Episodes`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from streamnb.model.explain import Reason, reasons
from streamnb.model.ops import Segment
from streamnb.pipeline.emit import Predictions
from streamnb.pipeline.join.joined import FIRST_PIECE, WAS_CHOSEN, Joined
from streamnb.pipeline.past.derive import Arrivals, Faults
from streamnb.pipeline.past.episodes import Alert, Episodes, Seen
from streamnb.pipeline.past.keys import digests_of, group_names, text_of
from streamnb.pipeline.pipeline_settings import EpisodeSettings
from streamnb.pipeline.quality.prequential import Decision
from streamnb.schema.decoded import Decoded
from streamnb.schema.values import LONGEST_LABEL

_REASONS = 5  # of each alert


class Paging:
    """One slice's."""

    def __init__(self, settings: EpisodeSettings, decoded: Decoded, joined: Joined, arrivals: Arrivals) -> None:
        self._per = settings.per or []
        self._joined = joined
        self.groups = digests_of(group_names(joined.ops.events, arrivals.ops, self._per))  # by place among the arrivals
        self._places = {op: place for place, op in enumerate(arrivals.ops)}
        self._seen = list(
            zip(self.groups.tolist(), arrivals.ids.tolist(), decoded.times_of(arrivals.rows), arrivals.is_new.tolist())
        )
        self._episodes: list[Episodes] = [each.episodes for each, _ in arrivals.partitions if each.episodes]
        self._owners = [0] * len(arrivals.ops)
        for owner, (_, places) in enumerate(arrivals.partitions[1:], 1):
            for place in places.tolist():
                self._owners[place] = owner
        self.faults: Faults = {}

    def follow(self, segment: Segment, predictions: Predictions, alert_classes: list[int]) -> None:
        """Take in a segment's predictions, and note in them the episodes that they are part of."""
        alerts = self._alerts(segment, predictions, alert_classes)
        if not (alerts or self.faults) and len(self._episodes) == 1 and self._episodes[0].is_idle:
            seen = map(self._seen.__getitem__, map(self._places.__getitem__, predictions.ops))
            self._episodes[0].pass_by([time for _, _, time, is_new in seen if is_new])
            return
        for place, op in enumerate(predictions.ops):
            arrival = self._places[op]
            seen_now = Seen(*self._seen[arrival], alerts.get(place), self.faults.get(op, {}))
            if episode := self._episodes[self._owners[arrival]].take(seen_now, partial(self._group_values, op)):
                predictions.episodes[place] = episode

    def look_up(self, predictions: Predictions) -> None:
        """Note the episodes that are open, and change nothing."""
        for place, op in enumerate(predictions.ops):
            for episode in filter(None, (each.id_of(self._seen[self._places[op]][0]) for each in self._episodes)):
                predictions.episodes[place] = episode

    def _alerts(self, segment: Segment, predictions: Predictions, classes: list[int]) -> dict[int, Alert]:
        """Return by place those that are their event's first."""
        places = [place for place in self._first_alerts(predictions) if self._counts(predictions.ops[place])]
        if not places:
            return {}
        rows = np.array([predictions.ops[place] for place in places]) - segment.start
        scores = predictions.probabilities[places][:, classes].sum(axis=1).tolist()
        alerts = {}
        for place, score, because in zip(places, scores, reasons(segment, rows, classes, _REASONS)):
            time = self._seen[self._places[predictions.ops[place]]][2]
            alerts[place] = Alert(time, score, _by_feature(because, predictions.floods.get(place, ())))
        return alerts

    def _first_alerts(self, predictions: Predictions) -> list[int]:
        earlier = self._joined.earlier_pieces(predictions.ops, Decision.ALERT)
        was_alert = np.zeros(len(predictions.ops), np.bool_)
        for place in np.flatnonzero(earlier != FIRST_PIECE).tolist():
            before = earlier[place]
            was_alert[place] = before == WAS_CHOSEN or (
                before >= 0 and (was_alert[before] or predictions.alerts[before])
            )
        return list(np.flatnonzero(predictions.alerts & ~was_alert).tolist())

    def _counts(self, op: int) -> bool:
        """A mere repeat does not."""
        return self._seen[self._places[op]][3] or op in self._joined.edits

    def _group_values(self, op: int) -> dict[str, str | None]:
        events = self._joined.ops.events
        return {name: text_of(*events.reached_at([op], name))[:LONGEST_LABEL] or None for name in self._per}


def _by_feature(because: list[Reason], floods: Sequence[Reason]) -> dict[str, float]:
    weights = {reason["feature"]: 0.0 for reason in floods}
    for reason in because:
        if reason["weight"] > 0:
            weights[reason["feature"]] = weights.get(reason["feature"], 0.0) + reason["weight"]
    return weights
