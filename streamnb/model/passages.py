"""What the features, the linear channel and `passage_choice` tell each other of a row's passage.

Padding hides a message by diluting it. So a text feature offers its most suspect *passage*, which is scored as if it
were the whole text, and one of the two is chosen. The rules, and why:

1. **A passage speaks only for the classes that are *served***: the alert's, or those that the feature names. Were it
   to speak for any, a harmless sentence would clear a spam.
2. **Nothing learns from it.** Its evidence lies apart from the row's. So a model's bits do not depend on the alert.
3. **A row has one**, whichever feature's gains most over its whole text.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper

PASSAGE = np.dtype(
    [
        ("tokens", np.int64),  # zero if the row has none
        ("start", np.int64),  # in the text of the feature's `Words`
        ("stop", np.int64),
        ("channel", np.int64),
        ("linear_channel", np.int64),
        ("windows", np.float64),  # how many it counts as the best of
        ("gain", np.float64),
        ("decided", np.int64),  # set by `mixers.passage_choice`
    ]
)
# By class: its evidence in the feature's own channel and in the linear one; 1 if the class is served; and what it
# would add to the logits of the whole.
COUNTS, LINEAR, SERVED, LIFT = range(4)


class Passages(NamedTuple):
    found: Array  # [row], of PASSAGE
    by_class: Array  # [row, the four above, class]

    @classmethod
    def none_yet(cls, rows: int, classes: int) -> "Passages":
        return cls(np.zeros(rows, PASSAGE), np.empty((rows, LIFT + 1, classes)))


NO_PASSAGES = Passages.none_yet(0, 0)


@helper
def pooled(values: Array, served: Array) -> tuple[float, float]:
    """Return the sum of the served classes' values, and that of the others'."""
    own = others = 0.0
    for k in range(len(served)):
        own += values[k] * served[k]
        others += values[k] * (1.0 - served[k])
    return own, others
