"""Watching one stream of values, with no labels. docs/model.md gives the formulas.

A *unit* is a feature, or a feature within one group, or one position of a vector. The rules, and why:

1. **A unit is judged against its own past**, so nothing is tuned to a data set, and units of measure do not matter.
2. **Blocks are counted in values**, so the findings do not depend on where batches end.
3. **A stuck value is no part of the past**, and no shift. So it never becomes the usual, and a repair is not a change.
4. **A value that was only held over is judged, but not taken in.** Its sensor said nothing, so it is no repeat.
5. **The more fields there are, the further out a novel reading must lie.** Some field of 400 sets a record in most
   events. For a heavy tail, the chance of passing t times the largest of n readings is about 1 / (n t).
6. **A stuck reading is masked only where it would mislead.** One that is stuck outside the usual range says something
   true, and a small whole number is a count, which a flood repeats.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.features.base import Observed
from streamnb.pipeline.health.shift_kernel import (
    BLOCK,
    FIELDS,
    HORIZON,
    PAST,
    add_value,
    drop_recent_values,
    lies_within,
)
from streamnb.schema.values import HUGE

MISSING, UNKNOWN = range(2)  # a unit's rates
UNIT = np.dtype(
    [
        ("kind", np.int64),
        *FIELDS,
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
_READING, _PRESENCE = int(Observed.READING), int(Observed.PRESENCE)
_LEAST_SEEN = 20
_NOVEL_SHARE = 0.02  # of events, if every field had such a tail
_UNUSUAL_SHARE = 0.025  # of the past, at each end
_LARGEST_COUNT = 20


@helper
def _stuck_after(unit: Struct) -> float:
    usual = STUCK_MEAN_RUNS * unit.run_total / max(unit.runs, 1)
    return float(max(usual, STUCK_LONGEST_RUNS * unit.longest_run)) if unit.runs >= LEAST_RUNS else math.inf


@helper
def _note_run(unit: Struct, x: float) -> None:
    if x != unit.last and unit.run:
        # An episode of being stuck must not make the next one look ordinary.
        length = unit.run if unit.run < STUCK_MEAN_RUNS else int(min(float(unit.run), _stuck_after(unit) / 2.0))
        unit.runs += 1
        unit.run_total += length
        unit.longest_run = max(unit.longest_run, length)
        unit.run = 0
    unit.last = x
    unit.run += 1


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
def _has_died(missing: Struct) -> bool:
    """Whether a whole block has just gone by without a value that most events used to have."""
    return bool(missing.count == 0.0 and missing.previous == 1.0 and missing.usual < 0.5)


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
def _stuck_finding(unit: Struct, x: float, past: Array) -> int:
    if 0.0 <= x <= _LARGEST_COUNT and x % 1.0 == unit.low % 1.0 == unit.high % 1.0 == 0.0:
        return IS_STUCK
    return IS_STUCK | IS_MASKED * lies_within(unit, past, x, _UNUSUAL_SHARE)


@kernel
def watch(
    state: tuple[Array, Array, Array, Array],
    columns: Array,
    values: Array,
    grouped_units: Array,
    rows: Array,
    labeled: Array,
    held: Array,
    readings: int,
    caution: float,
    found: Array,
    changes: bool,
    widens: bool,
) -> bool:
    """Take in the `rows` of `values`, or without `changes` only judge them. Returns whether anything was `found`.

    `values`, `found` and `held`, which may be empty, are [row, column], and `grouped_units` is [grouped column, row].
    `readings` is the number of columns that hold readings. Unless it `widens`, what is novel stays so.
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
            is_new = len(held) == 0 or not held[row, number]
            run = unit.run + is_new if x == unit.last else 0
            is_stuck = run >= STUCK_MEAN_RUNS and run >= _stuck_after(unit)
            finding = IS_NOVEL * (is_reading and _is_novel(unit, x, readings))
            if is_reading and is_stuck:
                finding |= _stuck_finding(unit, x, histograms[own, PAST])
            if finding:
                found[row, number] = anything = finding
            if not (changes and is_new):
                continue
            _note_rate(rates[own, MISSING], 0.0 if is_present else 1.0)
            if is_stuck or (not is_present and _has_died(rates[own, MISSING])):
                drop_recent_values(unit, histograms[own])
            if is_present and unit.kind != _PRESENCE:
                _note_run(unit, x)
                if not is_stuck:
                    add_value(unit, firsts[own], histograms[own], x, readings, caution)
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
