"""Whether a unit's values have shifted. docs/model.md gives the formulas. The rules, and why:

1. **No sample of values is kept.** The histogram's bins widen with their distance from a centre, like a float's
   exponent. So whatever the first readings were, the later ones are spread over useful bins.
2. **A unit must break its own records.** Healthy readings wander with the weather and the time of day. So the last two
   blocks are unlike the past only if their spread, their step or their level goes well beyond what it has shown.
3. **The more readings there are, the higher the bar**, since one of them is always breaking a record.
4. **Blocks that are unlike the past stay out of it for a while**, so a fault that is repaired leaves no trace. What
   lasts or keeps coming back then joins the past, and sets its records. These stand for one to two HORIZONs.
5. **A step back is a repair**, and no new shift, even once the fault has become the usual.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper
from streamnb.model.features.base import Observed
from streamnb.model.stats.maths import ln, total

BINS = 96
BLOCK = 100
HORIZON = 10_000
FIRST = 15  # readings, which settle the histogram's centre and scale
SHIFTED = 0.25  # the bar of `shift`: the customary one of a population stability index
PAST, PREVIOUS, CURRENT = range(3)  # a unit's histograms
# A unit's fields. A level is a block's median. Levels and steps are in units of `scale`, from `centre`.
FIELDS = [
    ("count", np.int64),  # of values, since the histograms began
    ("centre", np.float64),
    ("scale", np.float64),
    ("shift", np.float64),
    ("blocks", np.int64),  # that have joined the past
    ("level", np.float64),  # of the last of those; NaN if values were lost since
    ("records", np.float64, 4),
    ("next_records", np.float64, 4),  # of the present horizon alone
    ("last_index", np.float64),  # no record until the next block, since it may hold the start of a fault
    ("blocks_kept_out", np.float64),
    ("accepted_step", np.float64),  # of the last shift that became the usual, until the level is back past `halfway`
    ("halfway", np.float64),
]
_DEPTH, _HEIGHT, _STEP, _INDEX = range(4)  # the records: the greatest of -level, level, step and stability index
_STEPS = np.arange(BINS // 2 + 1)
_DISTANCES = 2.0 ** (_STEPS // 4) * (1 + _STEPS % 4 / 4) - 1
EDGES = np.concatenate([-_DISTANCES[:0:-1], _DISTANCES])  # of the bins, as levels
_READING, _CATEGORY = int(Observed.READING), int(Observed.CATEGORY)
_FADING = 1.0 - BLOCK / HORIZON
_PARTS = 10  # of about equal share, into which the bins are merged
_SMALLEST_SHARE = 0.002
_LEAST_BLOCKS = 3
_INDEX_MARGIN = 2.0
_STEP_MARGIN = 1.2
_STEP_DEVIATIONS = 1.5
_KEPT_OUT_PER_BAR = 3.0  # blocks, for each time that a shift is its bar
_MOST_KEPT_OUT = 20.0


@helper
def _bin(unit: Struct, x: float) -> int:
    """Four bins for each doubling of the distance, read from the bits of a float."""
    if unit.kind == _CATEGORY:
        return int(x) % BINS
    distance = x - unit.centre
    steps = int(np.float64(1.0 + abs(distance) / unit.scale).view(np.int64) >> 50) - (1023 << 2)
    steps = min(steps, BINS // 2 - 1)
    return BINS // 2 + steps if distance >= 0.0 else BINS // 2 - 1 - steps


@helper
def lies_within(unit: Struct, past: Array, x: float, share: float) -> bool:
    """Whether more than that share of the past lies on each side of a reading."""
    own = _bin(unit, x)
    least = share * total(past)
    return total(past[:own]) > least and total(past[own + 1 :]) > least


@helper
def _anchor(unit: Struct, first: Array, current: Array) -> None:
    for i in range(1, FIRST):
        while i and first[i - 1] > first[i]:
            first[i - 1], first[i] = first[i], first[i - 1]
            i -= 1
    unit.centre = first[FIRST // 2]
    spread = first[FIRST - 1 - FIRST // 4] - first[FIRST // 4]
    if spread == 0.0:
        spread = first[FIRST - 1] - first[0]
    if spread == 0.0:
        spread = abs(unit.centre) / 64.0 if unit.centre else 1.0 / 16.0
    unit.scale = max(spread / 4.0, 1e-300)
    for i in range(FIRST):
        current[_bin(unit, first[i])] += 1.0
        first[i] = 0.0


@helper
def _level(block: Array) -> float:
    """NaN for an empty block."""
    rest = BLOCK / 2.0
    for place in range(BINS):
        if block[place] >= rest:
            return float(EDGES[place] + (EDGES[place + 1] - EDGES[place]) * rest / block[place])
        rest -= block[place]
    return math.nan


@helper
def _deviation(past: Array, size: float) -> float:
    """With each bin's values spread evenly over it, so that it is never zero."""
    mean = squares = 0.0
    for place in range(BINS):
        low, high = EDGES[place], EDGES[place + 1]
        mean += past[place] * (low + high)
        squares += past[place] * (low * low + low * high + high * high)
    return math.sqrt(squares / (3.0 * size) - (mean / (2.0 * size)) ** 2)


@helper
def _term(past: float, recent: float) -> float:
    return (recent - past) * ln((recent + _SMALLEST_SHARE) / (past + _SMALLEST_SHARE))


@helper
def _stability_index(unit: Struct, histograms: Array, size: float, readings: int) -> float:
    """Less what chance alone would give to the worst of that many `readings`, so that a steady stream shows zero.

    Values that come in runs, as a work shift or a lot does, are fewer independent draws, so chance gives them more.
    """
    index = past = recent = repeating = 0.0
    parts = 0
    for place in range(BINS):
        share = histograms[PAST, place] / size
        if past >= 1.0 / _PARTS or share >= 1.0 / _PARTS:
            index += _term(past, recent)
            parts += past > 0.0
            past = recent = 0.0
        repeating += share * share
        past += share
        recent += (histograms[PREVIOUS, place] + histograms[CURRENT, place]) / (2.0 * BLOCK)
    chance = 2.0 * (parts + ln(max(readings, 1.0))) * (0.5 / BLOCK + 1.0 / size)
    runs_stretch = (1.0 - repeating) * (unit.run_total + 1.0) / (unit.runs + 1.0)  # 1 if values are independent
    return max(index + _term(past, recent) - chance * max(2.0 * runs_stretch - 1.0, 1.0), 0.0)


def caution(readings: int) -> float:
    """The factor by which bars rise when there are over 20 readings."""
    return max(1.0, math.log(max(readings, 1)) / 3.0)


@helper
def _movement(unit: Struct, previous: float, current: float, deviation: float) -> float:
    """How far both levels have stepped, or lie outside all earlier ones, as a multiple of the bar."""
    low, high = min(previous, current), max(previous, current)
    outside = max(low - unit.records[_HEIGHT], -high - unit.records[_DEPTH]) / deviation
    step = 0.0 if np.isnan(unit.level) else max(low - unit.level, unit.level - high)
    return float(max(outside, step / max(_STEP_MARGIN * unit.records[_STEP], _STEP_DEVIATIONS * deviation)))


@helper
def _join_the_past(unit: Struct, histograms: Array, level: float, index: float) -> None:
    step = 0.0 if np.isnan(unit.level) or unit.blocks == 0 else abs(level - unit.level)
    is_new_horizon = unit.blocks % (HORIZON // BLOCK) == 0
    for place, value in enumerate((-level, level, step, unit.last_index)):
        if is_new_horizon:
            unit.records[place] = unit.next_records[place] if unit.blocks else value
            unit.next_records[place] = value
        unit.records[place] = max(unit.records[place], value)
        unit.next_records[place] = max(unit.next_records[place], value)
    unit.blocks += 1
    unit.level = level
    unit.last_index = index
    unit.accepted_step *= _FADING
    unit.blocks_kept_out *= _FADING**0.25  # slowly, so that what comes back every night or weekend adds up
    for place in range(BINS):
        faded = histograms[PAST, place] * _FADING if histograms[PAST, place] > 1e-6 else 0.0
        histograms[PAST, place] = faded + histograms[PREVIOUS, place]


@helper
def _judge(unit: Struct, histograms: Array, previous: float, readings: int, caution: float) -> None:
    """Set `shift` from the last two blocks. The first, whose level is `previous`, joins the past or is kept out."""
    size = total(histograms[PAST])
    index = _stability_index(unit, histograms, size, readings) if size > 1.5 * BLOCK else 0.0
    excess = step = 0.0
    if unit.blocks >= _LEAST_BLOCKS:
        # A short past has seen little of how its unit wanders, and among many units some will have seen none.
        excess = index / ((SHIFTED + _INDEX_MARGIN * unit.records[_INDEX]) * max(1.0, readings * BLOCK / size))
        if unit.kind != _CATEGORY:
            current, deviation = _level(histograms[CURRENT]), _deviation(histograms[PAST], size)
            excess = max(excess, _movement(unit, previous, current, deviation) / caution)
            step = current - unit.level if abs(current - unit.level) > deviation / 2.0 else 0.0
    unit.shift = SHIFTED * excess
    if excess > 1.0:
        if unit.accepted_step != 0.0 and 0.5 < -step / unit.accepted_step < 3.0:
            unit.shift = 0.0
        else:
            unit.blocks_kept_out += 1.0
            most = min(_KEPT_OUT_PER_BAR * excess / caution**2, size / (2.0 * BLOCK), _MOST_KEPT_OUT)
            if unit.blocks_kept_out + 1.0 <= most:
                unit.last_index = 0.0
                return
            unit.blocks_kept_out /= 2.0
            if step:
                unit.accepted_step, unit.halfway = step, unit.level + step / 2.0
        unit.last_index = index
    elif (previous - unit.halfway) * unit.accepted_step < 0.0:
        unit.accepted_step = 0.0
    _join_the_past(unit, histograms, previous, index)


@helper
def _end_block(unit: Struct, histograms: Array, readings: int, caution: float) -> None:
    previous = _level(histograms[PREVIOUS])
    if not np.isnan(previous):
        _judge(unit, histograms, previous, readings, caution)
    fullest = 0.0
    for place in range(BINS):
        fullest = max(fullest, histograms[PAST, place])
        histograms[PREVIOUS, place] = histograms[CURRENT, place]
        histograms[CURRENT, place] = 0.0
    has_left_its_bins = fullest > 0.9 * HORIZON and unit.run_total < 2 * unit.runs
    if has_left_its_bins and unit.kind == _READING:  # as after a change of units
        histograms[:] = 0.0
        unit.count = unit.blocks = 0
        unit.shift = unit.last_index = unit.accepted_step = 0.0


@helper
def add_value(unit: Struct, first: Array, histograms: Array, x: float, readings: int, caution: float) -> None:
    unit.count += 1
    if unit.count > FIRST or unit.kind == _CATEGORY:
        histograms[CURRENT, np.uint64(_bin(unit, x))] += np.float32(1.0)
        if np.uint64(unit.count) % np.uint64(BLOCK) == 0:
            _end_block(unit, histograms, readings, caution)
    else:
        first[unit.count - 1] = x
        if unit.count == FIRST:
            _anchor(unit, first, histograms[CURRENT])


@helper
def drop_recent_values(unit: Struct, histograms: Array) -> None:
    """For a sensor that has failed. Its last values mean nothing, and what it measures moves on without it."""
    for place in range(BINS):
        histograms[PREVIOUS, place] = histograms[CURRENT, place] = 0.0
    unit.count -= unit.count % BLOCK
    unit.level = math.nan
    unit.shift = unit.last_index = 0.0
