"""Finding a text's most suspect passage, among windows that overlap by half. See `model.passages`.

Windows are compared by the counts alone, with the served classes pooled against the others. That takes one
logarithm for each token, however many classes there are.

The best of many windows looks suspect by chance, and `passage_choice` corrects for that. A text is taken to have as
many as the usual one of the classes that are not served, which a spammer cannot steer. So where texts are long, as
in mail, a quoted sentence seldom condemns a letter. A text of over eight times that length counts an eighth of its own.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper
from streamnb.model.features import event_models
from streamnb.model.features.event_models import AMOUNT, DOCUMENTS, TOKENS, Counts, Scratch
from streamnb.model.passages import COUNTS, SERVED, pooled
from streamnb.model.stats.maths import ln
from streamnb.model.stats.token_table import LABELS, PAYLOAD

_WIDTH, _STRIDE = 10, 5  # tokens
_FEWEST_WINDOWS = 3.0
_SHARE_OF_ITS_OWN = 1 / 8
_LEAST_MARGIN = 2.5  # a window with less could hardly decide, and is not worth scoring


@helper
def _usual_windows(counts: Counts, served: Array) -> float:
    tokens, documents = pooled(counts.totals[TOKENS], served)[1], pooled(counts.totals[DOCUMENTS], served)[1]
    return max(tokens / documents / _STRIDE, _FEWEST_WINDOWS) if documents > 0.0 else _FEWEST_WINDOWS


@helper
def _set_margins(counts: Counts, bag: Array, served: Array, margins: Array) -> float:
    """Find how far each token speaks for the served classes. One that is not known gets minus infinity.

    Returns the most that any window's margin could be, by the Cauchy-Schwarz inequality.
    """
    settings = counts.settings[0]
    own_size, other_size = pooled(counts.totals[AMOUNT], served)
    mean_size = 0.5 * (own_size + other_size) / settings.gain + 1.0
    own_slope = mean_size / (settings.alpha * (own_size + settings.gain))
    other_slope = mean_size / (settings.alpha * (other_size + settings.gain))
    for i in range(len(bag)):
        margins[i] = 0.0
        if bag[i].entry >= 0 and counts.table.rows[bag[i].entry, LABELS] > 0.0:
            own, others = pooled(counts.table.rows[bag[i].entry, PAYLOAD:], served)
            margins[i] = (1.0 + own_slope * own) / (1.0 + other_slope * others)
    for i in range(len(bag)):
        margins[i] = ln(margins[i])
    squares = 0.0
    for i in range(len(bag)):
        squares += max(margins[i], 0.0) ** 2
    return math.sqrt(squares)


@helper
def _margin(bag: Array, order: Array, margins: Array, marks: Array, mark: int) -> float:
    """Of some tokens as a text of their own. A repeat finds its `mark`, and does not count."""
    summed = squares = 0.0
    for place in order:
        i = np.uint64(place)
        amount = bag[i].amount * ((marks[i] != mark) & (margins[i] > -np.inf))  # a branch would be mispredicted
        summed += amount * max(margins[i], -1e9)
        squares += amount * amount
        marks[i] = mark
    return summed / math.sqrt(squares) if squares > 0.0 else 0.0


@helper
def _gather(bag: Array, order: Array, places: Array, window: Array) -> int:
    """Fill a window's own bag, and return its size."""
    places[: len(bag)] = -1
    size = 0
    for i in order:
        if places[i] < 0:
            places[i] = size
            window[size].entry = bag[i].entry
            window[size].count = 0.0
            size += 1
        window[places[i]].count += 1.0
    return size


@helper
def offer(
    counts: Counts, bag: Array, tokens: int, scratch: Scratch, served: Array, passage: Struct, by_class: Array
) -> None:
    """Make the best window of a text that has just been scored its row's passage, unless that has a better one."""
    if tokens <= _WIDTH:
        return
    order, margins, marks = scratch.order[:tokens], scratch.logs, scratch.places
    if _set_margins(counts, bag, served, margins) <= _LEAST_MARGIN:
        return
    marks[: len(bag)] = -1
    best = _LEAST_MARGIN
    first = -1
    for start in range(0, tokens - _WIDTH + _STRIDE, _STRIDE):
        begins = min(start, tokens - _WIDTH)
        margin = _margin(bag, order[begins : begins + _WIDTH], margins, marks, start)
        if margin > best:
            best, first = margin, begins
    gain = best - _margin(bag, order, margins, marks, tokens) if first >= 0 else 0.0
    if gain <= passage.gain:
        return
    passage.gain = gain
    passage.tokens = _WIDTH
    passage.start = scratch.edges[2 * first]
    passage.stop = scratch.edges[2 * (first + _WIDTH) - 1]
    passage.channel = counts.settings[0].channel
    passage.windows = max(_usual_windows(counts, served), _SHARE_OF_ITS_OWN * tokens / _STRIDE)
    window = scratch.bag[len(bag) :]
    window = window[: _gather(bag, order[first : first + _WIDTH], scratch.places, window)]
    for k in range(len(served)):
        by_class[COUNTS, k] = 0.0
        by_class[SERVED, k] = served[k]
    event_models.set_amounts(counts, window, scratch.logs)
    event_models.score(counts, window, scratch, by_class[COUNTS], by_class[:0])
