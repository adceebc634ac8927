"""Telling the user when a group's events may be in several partitions, each of which has only its own past.

No worker sees the other partitions. But it can see whether a group's records have one key, which keeps them together.
"""

import logging

from streamnb.errors import shown
from streamnb.pipeline.past.keys import group_names
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Batch
from streamnb.transports.kafka.topics import Topics

log = logging.getLogger("streamnb")
_SAMPLED = 32  # records of a batch
_GROUPS_KEPT = 10_000
_FIRST_BATCHES, _THEN_EVERY = 100, 100


class SplitGroups:
    def __init__(self) -> None:
        self.found: set[str] = set()  # the settings whose groups are split
        self._places: dict[tuple[str, str], tuple[str, bytes | None]] = {}  # by setting and group: its topic and key
        self._batches = 0

    def look_at(self, batch: Batch, pipeline: Pipeline, inputs: Topics) -> None:
        self._batches += 1
        is_due = self._batches <= _FIRST_BATCHES or self._batches % _THEN_EVERY == 0
        if not is_due or sum(topic.partitions for topic in inputs.values()) == 1:
            return
        sample = batch.next_slice(0, _SAMPLED)
        with pipeline.model.turns:
            decoded = pipeline.codec.decode(sample)
        tags = pipeline.settings.tags
        rows = [
            row
            for row, event in enumerate(decoded.events.rows)
            if sample.record(row).topic in inputs
            and decoded.labels[row] is None
            and (pipeline.model.fields.has_feature_value(event) or (tags and tags.name in event))
        ]
        if len(self._places) > _GROUPS_KEPT:
            self._places.clear()
        for setting, per in pipeline.settings.groupings.items():
            for row, group in zip(rows, group_names(decoded.events, rows, per)):
                topic, _, _, _, key, _, _ = sample.record(row)
                has_one_place = self._places.setdefault((setting, group), (topic, key)) == (topic, key)
                if not (has_one_place and (key or inputs[topic].partitions == 1)) and setting not in self.found:
                    self.found.add(setting)
                    remedy = f"Key the input by {' and '.join(map(shown, per))}" if per else "Give the input one key"
                    log.warning(
                        "%s: a group's records do not share one topic and key, so it is probably split over "
                        "partitions, each with only its own part of the past. %s, or run a single worker",
                        setting,
                        remedy,
                    )
