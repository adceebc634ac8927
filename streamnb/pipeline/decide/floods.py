"""`alert_at`: alerting on a flood by its count alone, since the model knows nothing of a flood until it has a label."""

from collections.abc import Sequence

import numpy as np

from streamnb.model.explain import Reason
from streamnb.model.ops import Segment
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.schema.number_reader import NumberReader


class Floods:
    def __init__(self, settings: PipelineSettings) -> None:
        tallies = {name: options.tally for name, options in settings.features.items()}
        self._tallies = {name: tally for name, tally in tallies.items() if tally and tally.alert_at}
        self._reader = NumberReader(list(self._tallies)) if self._tallies else None

    def find(self, segment: Segment, ops: Sequence[int], alert_classes: list[int]) -> dict[int, list[Reason]]:
        """Return the reasons of those ops that reach a count, by place. A text that was labeled harmless is spared."""
        if self._reader is None or not ops:
            return {}
        rows = np.array(ops) - segment.start
        counts = self._reader.read(segment.events)[rows]
        tallies = list(self._tallies.items())
        verdicts = [each.labels_of_texts(segment.events) for each in segment.feature_models if each.is_derived]
        found: dict[int, list[Reason]] = {}
        for place, column in np.argwhere(counts >= [tally.alert_at for _, tally in tallies]).tolist():
            if all(each[rows[place]] in alert_classes for each in verdicts if rows[place] in each):
                name, tally = tallies[column]
                words = f"{tally.in_words(counts[place, column])}, which reaches alert_at = {tally.alert_at}"
                found.setdefault(place, []).append({"feature": name, "value": words, "weight": 0.0})
        return found
