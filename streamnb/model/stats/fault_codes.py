"""Telling a sensor's fault codes, such as -9999, from its readings, without being told them.

Clamping protects a mean and a variance from a rare wild value, but not in two cases. Among the first few readings
there is no spread yet to clamp by. And a code that comes often widens the very spread by which it is clamped. So:

1. **The first readings are on probation, and are kept.** One that lies far outside the others is a code, and the
   moments are made again without it. But not if its class has no ordinary reading, since the class may lie out there.
2. **Probation only runs once the readings vary**, since a sensor may start with a long run of its code.
3. **Later, a very far value that comes twice is a code.** Real readings that far out do not repeat to the last digit.

The caller leaves a code out of its moments. It stays a code for as long as it is far from them. All this is one
vector of SIZE numbers, which starts as zeros.
"""

import math

from streamnb.compiled import Array, helper
from streamnb.model.stats import moments as welford
from streamnb.model.stats.maths import total
from streamnb.model.stats.moments import COUNT

DEVIATIONS = 6.0  # beyond which a reading is far
_SUSPICIOUS_DEVIATIONS = 20.0
_PROBATION = 10  # readings
_FIRST = 12
_SLOTS = 4
_NO_READING = 1e140
# The vector: how much of the probation is served; how many first readings, codes and suspects there have been; those
# codes and suspects, each in a ring; and the first readings' values, classes, repeats and summed weights. A first
# reading that was a code has a negative weight.
_SERVED, _FIRST_COUNT, _CODE_COUNT, _SUSPECT_COUNT, _CODES = range(5)
_SUSPECTS = _CODES + _SLOTS
_VALUES = _SUSPECTS + _SLOTS
_CLASSES = _VALUES + _FIRST
_REPEATS = _CLASSES + _FIRST
_WEIGHTS = _REPEATS + _FIRST
SIZE = _WEIGHTS + _FIRST


def is_sound(states: Array, classes: int) -> bool:
    counts = states[..., :_CODES]
    labels = states[..., _CLASSES:_REPEATS]
    in_range = (counts >= 0).all() and (counts < 2**53).all() and (counts[..., _FIRST_COUNT] <= _FIRST).all()
    return bool(in_range and (states[..., _CLASSES:_WEIGHTS] >= 0).all() and (labels < max(classes, 1)).all())


def erase(states: Array, readings: Array) -> None:
    """For [feature, SIZE] and an event's readings: forget those that are suspects."""
    suspects = states[:, _SUSPECTS:_VALUES]
    suspects[(suspects == readings[:, None]) & (suspects != 0)] = _NO_READING


@helper
def _holds(state: Array, ring: int, count: int, x: float) -> bool:
    found = False
    for slot in range(min(int(state[count]), _SLOTS)):
        found |= state[ring + slot] == x
    return found


@helper
def _put(state: Array, ring: int, count: int, x: float) -> None:
    if not _holds(state, ring, count, x):
        state[ring + int(state[count]) % _SLOTS] = x
        state[count] += 1.0


@helper
def _is_beyond(deviations: float, x: float, mean: float, variance: float) -> bool:
    return variance > 0.0 and (x - mean) ** 2 > deviations**2 * variance


@helper
def is_past_probation(state: Array) -> bool:
    return bool(state[_SERVED] >= _PROBATION)


@helper
def is_code(state: Array, x: float, mean: float, variance: float) -> bool:
    if not _is_beyond(DEVIATIONS, x, mean, variance):
        return False
    return _holds(state, _CODES, _CODE_COUNT, x) or _holds(state, _SUSPECTS, _SUSPECT_COUNT, x)


@helper
def may_be_code(state: Array, x: float, mean: float, variance: float) -> bool:
    """On probation, a very far value says nothing yet about the class."""
    return not is_past_probation(state) and _is_beyond(_SUSPICIOUS_DEVIATIONS, x, mean, variance)


@helper
def note_far_value(state: Array, x: float, mean: float, variance: float) -> None:
    """Call this for each labeled reading, code or not."""
    if is_code(state, x, mean, variance):
        _put(state, _CODES, _CODE_COUNT, x)
    elif is_past_probation(state) and _is_beyond(_SUSPICIOUS_DEVIATIONS, x, mean, variance):
        _put(state, _SUSPECTS, _SUSPECT_COUNT, x)


@helper
def clamped(state: Array, x: float, mean: float, variance: float) -> float:
    if variance <= 0.0 or not is_past_probation(state):
        return x
    reach = DEVIATIONS * math.sqrt(variance)
    return min(max(x, mean - reach), mean + reach)


@helper
def _is_held(state: Array, i: int) -> bool:
    return bool(state[_WEIGHTS + i] >= 0.0)


@helper
def _place(state: Array, x: float, k: int, is_held: bool) -> int:
    """Of a first reading; the count of them if there is none such."""
    count = int(state[_FIRST_COUNT])
    for i in range(count):
        if state[_VALUES + i] == x and state[_CLASSES + i] == k and _is_held(state, i) == is_held:
            return i
    return count


@helper
def _rank(state: Array, x: float) -> int:
    """How many distinct first readings, codes aside, are below x."""
    below = 0
    for i in range(int(state[_FIRST_COUNT])):
        is_new = _is_held(state, i) and state[_VALUES + i] < x
        for earlier in range(i):
            is_new &= state[_VALUES + earlier] != state[_VALUES + i] or not _is_held(state, earlier)
        below += is_new
    return below


@helper
def _ordinary_range(state: Array) -> tuple[float, float]:
    """The middle half of the distinct values is the scale, so that neither a repeated code nor two codes hide."""
    distinct = _rank(state, math.inf)
    if distinct < 4:
        return -math.inf, math.inf
    low = high = 0.0
    for i in range(int(state[_FIRST_COUNT])):
        if _is_held(state, i):
            rank = _rank(state, state[_VALUES + i])
            low = state[_VALUES + i] if rank == distinct // 4 else low
            high = state[_VALUES + i] if rank == distinct - 1 - distinct // 4 else high
    reach = (high - low) * (40.0 if distinct == 4 else 10.0)  # the gap between just two values may be small by chance
    return low - reach, high + reach


@helper
def _drop_codes(state: Array) -> bool:
    low, high = _ordinary_range(state)
    count = int(state[_FIRST_COUNT])
    found = False
    for i in range(count):
        value = state[_VALUES + i]
        if not _is_held(state, i) or low <= value <= high:
            continue
        for other in range(count):
            if state[_CLASSES + other] == state[_CLASSES + i] and low <= state[_VALUES + other] <= high:
                _put(state, _CODES, _CODE_COUNT, value)
                found = True
    for i in range(count):
        if not low <= state[_VALUES + i] <= high and _holds(state, _CODES, _CODE_COUNT, state[_VALUES + i]):
            found |= _is_held(state, i)
            state[_WEIGHTS + i] = -1.0
    return found


@helper
def note_first_reading(state: Array, moments: Array, x: float, k: int, weight: float) -> bool:
    """Call this once x is in the moments. Returns whether a code was found, so that they must be `remade`."""
    if is_past_probation(state):
        return False
    held = 0.0
    for i in range(int(state[_FIRST_COUNT])):
        held += state[_REPEATS + i] * _is_held(state, i)
    place = _place(state, x, k, True)
    if place == _FIRST or held + 1 != total(moments[COUNT]):  # no room, or the first readings were not kept
        state[_SERVED] = _PROBATION
        return False
    state[_FIRST_COUNT] = max(state[_FIRST_COUNT], place + 1)
    state[_VALUES + place] = x
    state[_CLASSES + place] = k
    state[_REPEATS + place] += 1.0
    state[_WEIGHTS + place] += weight
    state[_SERVED] += held == 0.0 or _rank(state, math.inf) > 1
    return _drop_codes(state)


@helper
def remake(state: Array, moments: Array) -> None:
    """From the first readings, without the codes among them."""
    moments[:] = 0.0
    for i in range(int(state[_FIRST_COUNT])):
        if _is_held(state, i):
            k = int(state[_CLASSES + i])
            welford.add(moments, k, state[_VALUES + i], max(state[_WEIGHTS + i], 1e-200))
            moments[COUNT, k] += state[_REPEATS + i] - 1.0


@helper
def forget(state: Array, decay: float) -> None:
    if not is_past_probation(state):
        for i in range(_WEIGHTS, _WEIGHTS + int(state[_FIRST_COUNT])):
            if state[i] > 1e-200:
                state[i] *= decay


@helper
def take_back(state: Array, x: float, k: int, weight: float) -> bool:
    """For a reading that was learned as no code. Returns whether the moments still hold it."""
    last = int(state[_FIRST_COUNT]) - 1
    place = min(_place(state, x, k, False), _place(state, x, k, True))
    if place > last:
        return True
    is_held = _is_held(state, place)
    if is_held:
        state[_WEIGHTS + place] = max(state[_WEIGHTS + place] - weight, 0.0)
    state[_REPEATS + place] -= 1.0
    if state[_REPEATS + place] <= 0.0:
        for column in (_VALUES, _CLASSES, _REPEATS, _WEIGHTS):
            state[column + place] = state[column + last]
            state[column + last] = 0.0
        state[_FIRST_COUNT] = last
    return is_held
