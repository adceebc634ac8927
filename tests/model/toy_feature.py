"""A whole feature type, outside the package: the day of the week of an ISO date."""

from datetime import date

import numpy as np

from streamnb.model.features.base import FeatureModel, FeatureOptions, draw
from streamnb.model.stats.arrays import with_class
from streamnb.schema.steps import EVIDENCE

DAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"


class WeekdayOptions(FeatureOptions):
    def model_class(self, context):
        return Weekday

    def parse(self, value):
        try:
            return None if value is None else date.fromisoformat(value).weekday()
        except (TypeError, ValueError):
            raise ValueError("a date") from None


class Weekday(FeatureModel):
    def __init__(self, features, stored, context):
        super().__init__(features, stored, context)
        self._counts = stored[0]["counts"].copy()  # [day, class]

    @classmethod
    def empty(cls, feature, classes):
        return {"counts": np.zeros((7, classes))}

    def dump(self, index):
        return {"counts": self._counts}

    def add_class(self):
        self._counts = with_class(self._counts)

    def read(self, events):
        return events.parse(self.features[0].name, self.features[0].options.parse)

    def missing(self, events):
        return np.array([[day is None] for day in self.column(events)])

    def score_and_learn(self, events, workspace):
        for day, step, evidence in zip(self.column(events), workspace.steps, workspace.evidence):
            if day is not None:
                logs = np.log((self._counts[day] + 1) / (self._counts.sum(axis=0) + 7))
                evidence[self.features[0].channel] = logs - logs.mean() if self.context.weighted else logs
                step["flags"] |= EVIDENCE
            if step["weight"]:
                self._counts *= workspace.decay
                if day is not None:
                    self._counts[day, step["label"]] += step["weight"]

    def unlearn(self, event, undo):
        (day,) = self.column(event)
        if day is not None and self.features[0].created_seq <= undo.update_seq:
            self._counts[day, undo.label] = max(self._counts[day, undo.label] - undo.weight, 0)

    def summarise_classes(self, index, classes):
        return {
            name: {"busiest": DAYS[own.argmax()], "count": own.sum().item()}
            for name, own in zip(classes, self._counts.T)
        }

    def sample(self, index, label, count, random):
        return [f"2024-01-0{day + 1}" for day in draw(self._counts[:, label], count, random)]
