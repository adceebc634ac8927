"""Every prediction of an evaluation, with the label that its event ended up with."""

from bisect import bisect_left
from itertools import compress, count

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.emit import Predictions
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.quality.prequential import Decision
from streamnb.schema.decoded import Decoded


class Transcript:
    """The join says which event a label is for. An event that comes in pieces has the prediction for its last."""

    def __init__(self) -> None:
        self.labels: list[str | None] = []
        self.probabilities: list[Array] = []
        self.decisions: list[Array] = []
        self.lines: list[int] = []
        self.late_labels = 0  # that came after another event than their own
        self._places: list[int] = []  # of each event's prediction, by the event's number in the ledger
        self._labeled_places: dict[int, int] = {}  # of the version that has the label, where it has been edited
        self._superseded: list[int] = []  # the places of the other pieces

    def add(self, decoded: Decoded, joined: Joined, segments: list[Predictions]) -> None:
        ops = [op for predictions in segments for op in predictions.ops]
        first = len(self.labels)
        places = dict(zip(ops, count(first))) if joined.new_events or joined.edits or joined.pieces else {}
        self._places += [places[op] for op in joined.new_events]
        self.labels += [joined.ops.labels[op] for op in ops]
        self.lines += [decoded.batch.record(joined.rows[op]).offset for op in ops]
        for predictions in segments:
            self.probabilities.append(predictions.probabilities)
            self.decisions.append(_with_earlier_alerts(joined, predictions))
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
                self.late_labels += op not in joined.retaught and place + 1 < first + bisect_left(ops, op)
                if label is None:
                    self._labeled_places.pop(number, None)

    def close(self) -> None:
        """Keep one prediction for each event that came in pieces."""
        if not self._superseded:
            return
        is_kept = np.ones(len(self.labels), np.bool_)
        is_kept[self._superseded] = False
        self.labels = list(compress(self.labels, is_kept))
        self.lines = list(compress(self.lines, is_kept))
        masks = np.split(is_kept, np.cumsum([len(each) for each in self.decisions]))
        self.probabilities = [each[mask] for each, mask in zip(self.probabilities, masks)]
        self.decisions = [each[mask] for each, mask in zip(self.decisions, masks)]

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
