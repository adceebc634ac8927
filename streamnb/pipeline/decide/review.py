"""Choosing what people should label, and weighting the labels that come back.

The method is uncertainty sampling beside a random sample with inverse-probability weights. The rules, and why:

1. **The least certain events teach most**, but are no picture of the stream. A model that sees only those learns the
   wrong class shares, and never finds out where it is sure and wrong. So part of the budget is drawn at random.
2. **The draw is a function of the id.** So a replay, or another worker of a cluster, knows that an event was drawn.
3. **A drawn event's label stands for all the events that were not.** Any other label stands for itself.
4. **An event that comes in pieces is chosen once.** The queue then shows all that is known of it.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.model.ops import Segment
from streamnb.model.stats.arrays import Statistics
from streamnb.pipeline.decide.budget import RANK, SKIP, Budget, scores_kept
from streamnb.pipeline.join.joined import FIRST_PIECE, NO_PIECES, WAS_CHOSEN, Joined
from streamnb.pipeline.pipeline_settings import PipelineSettings, ReviewSettings
from streamnb.pipeline.stateful import Stateful
from streamnb.schema.decoded import Decoded
from streamnb.sections import Table

QUEUE_LENGTH = 1000
_QUEUE_BYTES = 2**23


class Draw:
    """The random sample. A `Stateful` part.

    >>> draw = Draw(ReviewSettings(budget=0.4, random_share=0.25), first_number=0)
    >>> sorted({draw.weight(str(number), number) for number in range(100)})
    [1.0, 10.0]
    """

    def __init__(self, settings: ReviewSettings, first_number: int) -> None:
        """The events that entered the ledger before `first_number` were never offered for review."""
        self._share = settings.budget * settings.random_share
        self._bar = min(int(self._share * 2**64), 2**64 - 1).to_bytes(8)
        self._first_number = first_number

    def is_drawn(self, key: str) -> bool:
        return hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest() < self._bar

    def weight(self, key: str, number: int) -> float:
        return 1 / self._share if number >= self._first_number and self.is_drawn(key) else 1.0

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        return {"share": settings.review and settings.review.budget * settings.review.random_share}

    def dump(self) -> Statistics:
        return {"review_since": np.array([self._first_number])}

    def load(self, stored: Statistics) -> None:
        self._first_number = int(stored["review_since"][0])


class Queued(NamedTuple):
    prediction: bytes
    event: bytes  # as the ledger stores it


class Queue:
    """The newest chosen events that lack a label. A `Stateful` part."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, Queued] = OrderedDict()  # by key, oldest first
        self._size = 0
        self.news: list[tuple[str, Queued | None]] | None = None  # each addition and removal, if a `Clerk` wants them

    def add(self, key: str, entry: Queued) -> None:
        if self.news is not None:
            self.news.append((key, entry))
        self._drop(key)
        self._entries[key] = entry
        self._size += sum(map(len, entry))
        while len(self._entries) > QUEUE_LENGTH or self._size > _QUEUE_BYTES:
            self._drop(next(iter(self._entries)))

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def remove(self, key: str) -> None:
        if self.news is not None:
            self.news.append((key, None))
        self._drop(key)

    def _drop(self, key: str) -> None:
        self._size -= sum(map(len, self._entries.pop(key, ())))

    def items(self) -> list[tuple[str, Queued]]:
        return list(self._entries.items())

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        return {}

    def dump(self) -> Statistics:
        index = orjson.dumps([[key, *map(len, entry)] for key, entry in self._entries.items()])
        data = b"".join([index, b"\n", *(part for entry in self._entries.values() for part in entry)])
        return {"review_queue": np.frombuffer(data, np.uint8)}

    def load(self, stored: Statistics) -> None:
        index, _, data = stored["review_queue"].tobytes().partition(b"\n")
        start = 0
        for key, prediction_bytes, event_bytes in orjson.loads(index):
            middle = start + prediction_bytes
            self.add(key, Queued(data[start:middle], data[middle : middle + event_bytes]))
            start = middle + event_bytes


class Review:
    def __init__(self, settings: ReviewSettings, first_number: int) -> None:
        self.draw = Draw(settings, first_number)
        self.queue = Queue()
        self._share = settings.budget * (1 - settings.random_share)
        self._budget = Budget("review", self._share, _scale)
        self.parts: list[Stateful] = self._budget.parts

    def follow(
        self, decoded: Decoded, joined: Joined, segment: Segment, ops: Sequence[int], lines: bytes, reviews: list[int]
    ) -> None:
        """Queue the events that were chosen, and take out those that get a label, in the order of the ops.

        `lines` are the predictions for `ops`, and `reviews` the places of the chosen ones.
        """
        own = range(segment.start, segment.start + len(segment.events))
        chosen = {ops[place] for place in reviews}
        if chosen:  # not a mere repeat
            chosen &= {*joined.new_events, *joined.pieces}
        doubted = {op for op in joined.doubted if op in own}
        filled = {*doubted, *(op for op, piece in joined.pieces.items() if piece.names and op in own)}
        predictions = dict(zip(ops, lines.split(b"\n"))) if chosen or filled else {}
        for op in sorted({*chosen, *filled, *(op for op in joined.relabeled if op in own)}):
            key = decoded.keys[joined.rows[op]]
            if op in joined.relabeled:
                self.queue.remove(joined.relabeled[op].key)
            elif op in chosen or op in doubted or key in self.queue:
                line = predictions[op] if op in chosen else predictions[op][:-1] + b',"review":true}'
                self.queue.add(key, Queued(line, joined.stored(decoded, op)))

    def choose(
        self, keys: Sequence[str], probabilities: Array, spends: bool = True, earlier: Array = NO_PIECES
    ) -> Array:
        """Mark the rows to review: those drawn, and the closest calls. `earlier` is from `Joined.earlier_pieces`."""
        drawn = np.fromiter(map(self.draw.is_drawn, keys), np.bool_, len(keys))
        if not self._share:
            return _only_once(drawn, earlier)
        ordered = np.sort(np.pad(probabilities, ((0, 0), (2, 0))), axis=1)
        lead = ordered[:, -1] - ordered[:, -2]
        uncertainty = np.where(ordered[:, -2] > 0, 1 - lead, 1.0)  # with one class, all is still to be learned
        treatments = np.where(drawn, SKIP, RANK).astype(np.int8)
        return _only_once(drawn | self._budget.choose(uncertainty, treatments, spends, earlier), earlier)


def _only_once(chosen: Array, earlier: Array) -> Array:
    """Leave out the pieces whose events have been chosen already."""
    so_far = chosen.copy()
    for row in np.flatnonzero(earlier != FIRST_PIECE).tolist():
        if earlier[row] == WAS_CHOSEN or (earlier[row] >= 0 and so_far[earlier[row]]):
            so_far[row], chosen[row] = True, False
    return chosen


def _scale(settings: PipelineSettings) -> Table:
    review = settings.review
    share = review.budget * (1 - review.random_share) if review else 0
    return {"method": settings.model.method, "scores": scores_kept(share)}
