"""A `[features]` table for events that came with none, as `init` would draft it."""

import math
from collections.abc import Mapping, Sequence

from streamnb.onboarding.columns import classify
from streamnb.schema.values import as_text
from streamnb.sections import Table


def infer_features(events: Sequence[Mapping[str, object]]) -> Table:
    """Of the fields that have had a value.

    `init` would leave out a field that never varies, or that counts up like an id. An estimator is given only what it
    is meant to use, and may have seen just one event, so here any field of numbers stays.

    >>> infer_features([{"weight": 490.5, "shift": "day", "note": None}])
    {'weight': {'type': 'number'}, 'shift': {'type': 'categorical'}}
    """
    features: Table = {}
    for name in dict.fromkeys(name for event in events for name in event):
        given = [event.get(name) for event in events]
        values = [None if isinstance(value, float) and math.isnan(value) else value for value in given]
        present = [value for value in values if value is not None]
        if not present:
            continue
        column = classify(name, values)
        if all(isinstance(value, int | float) and not isinstance(value, bool) for value in present):
            features[name] = {"type": "number"} | ({"missing": list(column.missing)} if column.missing else {})
        elif column.type:
            options = {"size": column.size, "missing": list(column.missing), "case_sensitive": column.case_sensitive}
            features[name] = {"type": column.type} | {key: value for key, value in options.items() if value}
        elif len(set(map(repr, present))) == 1 and not isinstance(present[0], list | dict):
            features[name] = {"type": "text" if len((as_text(present[0]) or "").split()) > 2 else "categorical"}
    return features
