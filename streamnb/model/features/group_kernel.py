"""Standardising a reading by its group's own mean and deviation.

Machines differ in their offsets and scales, and fail in the same ways. Standardised, their readings can share one
model. A group's moments are learned from labeled events alone, so that predicting changes nothing.

The groups are a token table. The kernel stops for Python when that needs room, as `count_kernel` does.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.stats import fault_codes, token_table, vocabulary
from streamnb.model.stats import moments as welford
from streamnb.model.stats.moments import COUNT
from streamnb.model.stats.token_table import CREATED_SEQ, PAYLOAD, TableArrays
from streamnb.model.text.documents import END
from streamnb.schema.steps import NEW_GROUP
from streamnb.schema.values import HUGE

# A group's payload: its moments; the half-lives gone by when they were last brought up to date; its fault codes.
AGE = PAYLOAD + 4
FAULT_CODES = AGE + 1
WIDTH = FAULT_CODES + fault_codes.SIZE - PAYLOAD
ROW, POSITION, UPDATE_SEQ = range(3)  # the cursor
RESUME = -1
# A row's results: its reading for the model, and as its group's moments took it; then what it was standardised by.
STANDARDISED, LEARNED, MEAN, DEVIATION = range(4)
_FEWEST_READINGS = 5
_PlainTable = tuple[Array, Array, Array, Array, Array]


@helper
def _look_up(table: TableArrays, text: Array, start: int, group: Struct) -> None:
    stop = start
    while text[stop] != END:
        stop += 1
    group.start = start
    group.length = stop - start
    group.key = vocabulary.token_key(text, start, stop - start, table.header[0].seed)
    group.entry = token_table.look_up(table, text, group)


@helper
def _catch_up(row: Array, moments: Array, age: float) -> None:
    if age > row[AGE]:
        decay = 2.0 ** max(row[AGE] - age, -100.0)
        welford.forget(moments, decay)
        fault_codes.forget(row[FAULT_CODES:], decay)
        row[AGE] = age


@helper
def _learn(state: Array, moments: Array, x: float, weight: float) -> float:
    """Returns the reading as learned, or NaN if it was a fault code."""
    mean, variance = welford.pool(moments)
    is_code = fault_codes.is_code(state, x, mean, variance)
    fault_codes.note_far_value(state, x, mean, variance)
    if is_code:
        return np.nan
    x = fault_codes.clamped(state, x, mean, variance)
    welford.add(moments, 0, x, weight)
    if fault_codes.note_first_reading(state, moments, x, 0, weight):
        fault_codes.remake(state, moments)
    return x


@kernel
def standardise_and_learn(
    arrays: _PlainTable,
    age: Array,
    groups: bytes,
    readings: Array,
    steps: Array,
    results: Array,
    cursor: Array,
    update_seq: int,
    decay: float,
) -> bool:
    """Returns whether it is done. If not, rebuild the table, and call again with RESUME."""
    table = TableArrays(*arrays)
    text = np.frombuffer(groups, np.uint8)
    bag = np.empty(1, vocabulary.TOKEN)
    group = bag[0]
    if update_seq != RESUME:
        cursor[:] = 0
        cursor[UPDATE_SEQ] = update_seq
    while cursor[ROW] < len(steps) and not token_table.is_over_limit(table):
        step = steps[cursor[ROW]]
        out = results[cursor[ROW]]
        x = readings[cursor[ROW], 0]
        _look_up(table, text, cursor[POSITION], group)
        learns = step.weight > 0.0 and abs(x) < HUGE
        if learns and not token_table.has_room(table, bag):
            return False
        if learns and group.entry < 0:
            token_table.append(table, text, group, cursor[UPDATE_SEQ])
        entry = max(group.entry, 0)
        row = table.rows[entry]
        moments = table.rows[entry : entry + 1, PAYLOAD:AGE].T
        out[:] = np.nan
        if abs(x) < HUGE and (group.entry < 0 or moments[COUNT, 0] < _FEWEST_READINGS):
            step.flags |= NEW_GROUP
        elif abs(x) < HUGE:
            mean, variance = welford.pool(moments)
            if variance > 0.0 and not fault_codes.is_code(row[FAULT_CODES:], x, mean, variance):
                out[MEAN], out[DEVIATION] = mean, math.sqrt(variance)
                out[STANDARDISED] = (x - mean) / out[DEVIATION]
        if step.weight > 0.0:
            age[0] -= math.log2(decay)
            cursor[UPDATE_SEQ] += 1
        if learns:
            _catch_up(row, moments, age[0])
            out[LEARNED] = _learn(row[FAULT_CODES:], moments, x, step.weight)
            token_table.count_label(table, entry, 1.0)
        cursor[POSITION] += group.length + 1
        cursor[ROW] += 1
    return not token_table.is_over_limit(table)


@kernel
def unlearn(arrays: _PlainTable, age: Array, groups: bytes, x: float, weight: float, update_seq: int) -> None:
    """`x` is the reading as it was learned."""
    table = TableArrays(*arrays)
    group = np.empty(1, vocabulary.TOKEN)
    _look_up(table, np.frombuffer(groups, np.uint8), 0, group[0])
    entry = group[0].entry
    if entry < 0 or table.rows[entry, CREATED_SEQ] > update_seq:
        return
    row = table.rows[entry]
    moments = table.rows[entry : entry + 1, PAYLOAD:AGE].T
    token_table.count_label(table, entry, -1.0)
    _catch_up(row, moments, age[0])
    if abs(x) < HUGE and fault_codes.take_back(row[FAULT_CODES:], x, 0, weight):
        welford.remove(moments, 0, x, weight)


@kernel
def unseen_bytes(arrays: _PlainTable, groups: bytes, rows: int) -> Array:
    """The length of each row's group, or 0 if the table has it."""
    table = TableArrays(*arrays)
    text = np.frombuffer(groups, np.uint8)
    bag = np.empty(1, vocabulary.TOKEN)
    lengths = np.zeros(rows, np.int64)
    position = 0
    for row in range(rows):
        _look_up(table, text, position, bag[0])
        position += bag[0].length + 1
        if bag[0].entry < 0:
            lengths[row] = bag[0].length
    return lengths
