"""Watching one stream of values, with no labels. docs/model.md gives the formulas.

A *unit* is a feature, or a feature within one group, or one position of a vector. The rules, and why:

1. **A unit is judged against its own past**, so nothing is tuned to a data set, and units of measure do not matter.
2. **Blocks are counted in values**, so the findings do not depend on where batches end.
3. **No sample of values is kept.** The histogram's bins widen with their distance from a centre, like a float's
   exponent. So whatever the first readings were, the later ones are spread over useful bins.
4. **A block joins the past only after it has been judged**, and the past fades over HORIZON values. A lasting change
   therefore becomes the new usual, but not at once.
5. **The more fields there are, the further out a novel reading must lie.** Some field of 400 sets a record in most
   events. For a heavy tail, the chance of passing t times the largest of n readings is about 1 / (n t).
6. **A stuck reading is masked only where it would mislead.** One that is stuck outside the usual range says something
   true, and a small whole number is a count, which a flood repeats.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.features.base import Observed
from streamnb.model.stats.maths import ln, total
from streamnb.schema.values import HUGE

BINS = 96
BLOCK = 100
HORIZON = 10_000
FIRST = 15  # readings, which settle the histogram's centre and scale
PAST, PREVIOUS, CURRENT = range(3)  # a unit's histograms
MISSING, UNKNOWN = range(2)  # a unit's rates
UNIT = np.dtype(
    [
        ("kind", np.int64),
        ("count", np.int64),  # of values, since the histograms began
        ("centre", np.float64),
        ("scale", np.float64),
        ("shift", np.float64),
        ("last", np.float64),
        ("run", np.int64),  # how many times in a row `last` has come
        ("runs", np.int64),  # that have ended, and their summed and greatest lengths
        ("run_total", np.int64),
        ("longest_run", np.int64),
        ("seen", np.int64),  # readings behind `low` and `high`
        ("low", np.float64),
        ("high", np.float64),
        ("next_low", np.float64),  # of the present horizon alone
        ("next_high", np.float64),
    ]
)
RATE = np.dtype([(name, np.float64) for name in ("count", "total", "previous", "recent", "usual", "blocks")])
# For each column of a batch: its unit, or -1; its place in the table of groups' units, or -1; and the channel that
# has its share of unknown tokens, or -1.
COLUMN = np.dtype([(name, np.int64) for name in ("unit", "grouped", "channel")])
IS_NOVEL, IS_STUCK, IS_MASKED = 1, 2, 4  # what is found of a value
LEAST_RUNS = 20
STUCK_MEAN_RUNS = 50
STUCK_LONGEST_RUNS = 3
_READING, _CATEGORY, _PRESENCE = int(Observed.READING), int(Observed.CATEGORY), int(Observed.PRESENCE)
_FADING = 1.0 - BLOCK / HORIZON
_PARTS = 10  # of about equal share, into which the bins are merged
_SMALLEST_SHARE = 0.002
_LEAST_SEEN = 20
_NOVEL_SHARE = 0.02  # of events, if every field had such a tail
_UNUSUAL_SHARE = 0.025  # of the past, at each end
_LARGEST_COUNT = 20


@helper
def _bin(unit: Struct, x: float) -> int:
    """Four bins for each doubling of the distance, read from the bits of a float."""
    if unit.kind == _CATEGORY:
        return int(x) % BINS
    distance = x - unit.centre
    steps = int(np.float64(1.0 + abs(distance) / unit.scale).view(np.int64) >> 50) - (1023 << 2)
    steps = min(steps, BINS // 2 - 1)
    return BINS // 2 + steps if distance >= 0.0 else BINS // 2 - 1 - steps


def edges(unit: Struct) -> Array:
    """Of the bins of `_bin`."""
    steps = np.arange(BINS // 2 + 1)
    distances = unit["scale"] * (2.0 ** (steps // 4) * (1 + steps % 4 / 4) - 1)
    return np.array(unit["centre"] + np.concatenate([-distances[:0:-1], distances]))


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
def _term(past: float, recent: float) -> float:
    return (recent - past) * ln((recent + _SMALLEST_SHARE) / (past + _SMALLEST_SHARE))


@helper
def _stability_index(unit: Struct, histograms: Array, past_total: float, readings: int) -> float:
    """Less what chance alone would give to the worst of that many `readings`, so that a steady stream shows zero.

    Values that come in runs, as a work shift or a lot does, are fewer independent draws, so chance gives them more.
    """
    index = past = recent = repeating = 0.0
    parts = 0
    for place in range(BINS):
        share = histograms[PAST, place] / past_total
        if past >= 1.0 / _PARTS or share >= 1.0 / _PARTS:
            index += _term(past, recent)
            parts += past > 0.0
            past = recent = 0.0
        repeating += share * share
        past += share
        recent += (histograms[PREVIOUS, place] + histograms[CURRENT, place]) / (2.0 * BLOCK)
    chance = 2.0 * (parts + ln(max(readings, 1.0))) * (0.5 / BLOCK + 1.0 / past_total)
    runs_stretch = (1.0 - repeating) * (unit.run_total + 1.0) / (unit.runs + 1.0)  # 1 if values are independent
    return max(index + _term(past, recent) - chance * max(2.0 * runs_stretch - 1.0, 1.0), 0.0)


@helper
def _stuck_after(unit: Struct) -> float:
    usual = STUCK_MEAN_RUNS * unit.run_total / max(unit.runs, 1)
    return float(max(usual, STUCK_LONGEST_RUNS * unit.longest_run)) if unit.runs >= LEAST_RUNS else math.inf


@helper
def _end_block(unit: Struct, histograms: Array, readings: int) -> None:
    past_total = fullest = 0.0
    for place in range(BINS):
        past_total += histograms[PAST, place]
        fullest = max(fullest, histograms[PAST, place])
    if past_total > 1.5 * BLOCK:
        unit.shift = _stability_index(unit, histograms, past_total, readings)
    is_stuck = unit.run >= _stuck_after(unit)
    for place in range(BINS):
        if not is_stuck:
            faded = histograms[PAST, place] * _FADING if histograms[PAST, place] > 1e-6 else 0.0
            histograms[PAST, place] = faded + histograms[PREVIOUS, place]
        histograms[PREVIOUS, place] = histograms[CURRENT, place]
        histograms[CURRENT, place] = 0.0
    has_left_its_bins = fullest > 0.9 * HORIZON and unit.run_total < 2 * unit.runs
    if has_left_its_bins and unit.kind == _READING:  # as after a change of units
        histograms[:] = 0.0
        unit.count = 0
        unit.shift = 0.0


@helper
def _note_value(unit: Struct, first: Array, histograms: Array, x: float, readings: int) -> None:
    if x != unit.last and unit.run:
        # An episode of being stuck must not make the next one look ordinary.
        length = unit.run if unit.run < STUCK_MEAN_RUNS else int(min(float(unit.run), _stuck_after(unit) / 2.0))
        unit.runs += 1
        unit.run_total += length
        unit.longest_run = max(unit.longest_run, length)
        unit.run = 0
    unit.last = x
    unit.run += 1
    unit.count += 1
    if unit.count > FIRST or unit.kind == _CATEGORY:
        histograms[CURRENT, np.uint64(_bin(unit, x))] += np.float32(1.0)
        if np.uint64(unit.count) % np.uint64(BLOCK) == 0:
            _end_block(unit, histograms, readings)
    else:
        first[unit.count - 1] = x
        if unit.count == FIRST:
            _anchor(unit, first, histograms[CURRENT])


@helper
def _note_rate(rate: Struct, x: float) -> None:
    rate.count += 1.0
    rate.total += x
    if rate.count == BLOCK:
        share = rate.total / BLOCK
        if rate.blocks:
            rate.usual += (rate.previous - rate.usual) / min(rate.blocks, HORIZON / BLOCK)
        rate.recent = (rate.previous + share) / 2.0
        rate.previous = share
        rate.blocks += 1.0
        rate.count = rate.total = 0.0


@helper
def _span(unit: Struct) -> float:
    return float(unit.high - unit.low if unit.high > unit.low else max(abs(unit.high), 1.0))


@helper
def _is_novel(unit: Struct, x: float, readings: int) -> bool:
    if unit.low <= x <= unit.high or unit.seen < _LEAST_SEEN:
        return False
    spans = max(1.0, readings / (_NOVEL_SHARE * min(unit.seen, HORIZON)))
    return bool(max(x - unit.high, unit.low - x) > spans * _span(unit))


@helper
def _widen(unit: Struct, x: float, is_novel: bool, is_labeled: bool) -> None:
    if is_novel:  # only a little, or one wild value would hide all later ones; more if the model has learned it
        step = _span(unit) if is_labeled else _span(unit) / 8.0
        x = min(max(x, unit.low - step), unit.high + step)
    unit.low = min(unit.low, x)
    unit.high = max(unit.high, x)
    unit.next_low = min(unit.next_low, x)
    unit.next_high = max(unit.next_high, x)
    unit.seen += 1
    if np.uint64(unit.seen) % np.uint64(HORIZON) == 0:
        unit.low = unit.next_low
        unit.high = unit.next_high
        unit.next_low = unit.next_high = x


@helper
def _stuck_finding(unit: Struct, past: Array) -> int:
    x = unit.last
    if 0.0 <= x <= _LARGEST_COUNT and x % 1.0 == unit.low % 1.0 == unit.high % 1.0 == 0.0:
        return IS_STUCK
    own = _bin(unit, x)
    least = _UNUSUAL_SHARE * total(past)
    return IS_STUCK | IS_MASKED * (total(past[:own]) > least and total(past[own + 1 :]) > least)


@kernel
def watch(
    state: tuple[Array, Array, Array, Array],
    columns: Array,
    values: Array,
    grouped_units: Array,
    rows: Array,
    labeled: Array,
    readings: int,
    found: Array,
    changes: bool,
    widens: bool,
) -> bool:
    """Take in the `rows` of `values`, or without `changes` only judge them. Returns whether anything was `found`.

    `values` and `found` are [row, column], and `grouped_units` is [grouped column, row]. `readings` is the number of
    columns that hold readings. Unless it `widens`, what is novel stays so.
    """
    units, firsts, histograms, rates = state
    anything = 0
    for number in range(len(columns)):
        column = columns[number]
        for row in rows:
            place = column.unit if column.grouped < 0 else grouped_units[column.grouped, row]
            if place < 0:
                continue
            own = np.uint64(place)
            unit = units[own]
            x = values[np.uint64(row), np.uint64(number)]
            is_present = abs(x) < HUGE
            is_reading = is_present and unit.kind == _READING
            finding = IS_NOVEL * (is_reading and _is_novel(unit, x, readings))
            if is_reading and x == unit.last and unit.run + 1 >= _stuck_after(unit):
                finding |= _stuck_finding(unit, histograms[own, PAST])
            if finding:
                found[row, number] = anything = finding
            if not changes:
                continue
            _note_rate(rates[own, MISSING], 0.0 if is_present else 1.0)
            if is_present and unit.kind != _PRESENCE:
                _note_value(unit, firsts[own], histograms[own], x, readings)
            if is_reading and widens:
                _widen(unit, x, finding & IS_NOVEL != 0, labeled[row])
    return anything != 0


@kernel
def note_unknown(
    rates: Array, columns: Array, values: Array, grouped_units: Array, rows: Array, unknown_shares: Array, start: int
) -> None:
    """`unknown_shares` is [row from `start` on, channel]."""
    for number in range(len(columns)):
        column = columns[number]
        for row in rows[: len(rows) if column.channel >= 0 else 0]:
            place = column.unit if column.grouped < 0 else grouped_units[column.grouped, row]
            share = unknown_shares[row - start, column.channel]
            if place >= 0 and abs(values[row, number]) < HUGE and share >= 0.0:
                _note_rate(rates[place, UNKNOWN], share)
