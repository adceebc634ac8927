"""When the mixer keeps quick weights beside its steady ones, and which events they score.

Where labels come in runs and at once, as in a history file, the last few labels give the next one away. Trusting
them is right while that lasts, and sure and wrong once labels are late or have stopped. The rules, and why:

1. **There are quick weights only while prompt labels come in runs**, or for a while after a burst of errors that
   `restraint` held back. On any other stream there is one set of weights, whoever asks.
2. **They score an event that brings its own label**, since that is what they were trained on.
3. **They score another event only while prompt labels keep pace** with such events. So they score none after a
   history, and stop soon after the labels do.
4. **The pace belongs to whoever asks**, and not to the model, which no prediction may change.
"""

import math

from streamnb.compiled import Array, Struct, helper
from streamnb.model.mixers.base import (
    ANCHOR,
    AVERAGE_WEIGHT,
    BIAS,
    BURST,
    CHANNEL_WEIGHT,
    EXCESS,
    FLEETING,
    IN_RUNS,
    LAST_CLASS,
    PROMPT_COUNT,
    PROMPT_LABELS,
    QUICK_BIAS,
    QUICK_WEIGHT,
    REPEATS,
)
from streamnb.model.stats.maths import apply_decay, total

_LONGEST_PROMPT_DELAY = 20  # labels
_MEMORY = 0.999
_KAPPA = 0.2  # of guessing that a label repeats the last. Runs begin well above it, and end at half of it
_BURST_LABELS = 200
_BURST_SHARE, _BURST_ERRORS = 0.15, 3.0  # far enough out that chance seldom gives one
_LEAST_LABELS_FOR_A_PACE = 200
# A pace: the model's prompt labels at the last event; the events since one came; and how many usually lie between two.
_LABELS_THEN, _GAP, _USUAL_GAP = range(3)
_GAPS_OVERDUE = 4
_GAPS_AVERAGED = 8
_MOST_LABELS_TOGETHER = 50  # more are a history


@helper
def is_prompt(delay: int) -> bool:
    return 0 <= delay <= _LONGEST_PROMPT_DELAY


@helper
def has_quick_weights(progress: Array) -> bool:
    return bool(progress[IN_RUNS] + progress[BURST] > 0.0)


@helper
def trains_quick_weights(progress: Array, delay: int) -> bool:
    """In a burst, only labels that the features have caught up with do. Any others may be a flood's."""
    return is_prompt(delay) if progress[IN_RUNS] else bool(progress[BURST]) and delay == 0


@helper
def labels_keep_pace(pace: Array, progress: Array) -> bool:
    """Note one more event with no label. The usual gap grows slowly, so one long silence does not excuse the next."""
    arrived = progress[PROMPT_LABELS] - pace[_LABELS_THEN]
    if arrived:
        gap = min(max(pace[_GAP] / arrived, 1.0), 2.0 * pace[_USUAL_GAP] + 1.0)
        is_history = not 0.0 < arrived <= _MOST_LABELS_TOGETHER
        pace[_USUAL_GAP] = 0.0 if is_history else pace[_USUAL_GAP] + (gap - pace[_USUAL_GAP]) / _GAPS_AVERAGED
        pace[_LABELS_THEN] = progress[PROMPT_LABELS]
        pace[_GAP] = 0.0
    pace[_GAP] += 1.0
    return bool(pace[_GAP] <= _GAPS_OVERDUE * pace[_USUAL_GAP] and progress[PROMPT_LABELS] >= _LEAST_LABELS_FOR_A_PACE)


@helper
def _are_in_runs(counts: Array, progress: Array, label: int) -> bool:
    """Note a prompt label. While nearly all are of one class, there is no telling, and the answer stands."""
    apply_decay(counts, _MEMORY)
    counts[label] += 1.0
    progress[REPEATS] = _MEMORY * progress[REPEATS] + (progress[LAST_CLASS] == label + 1)
    progress[LAST_CLASS] = label + 1
    labels = total(counts)
    by_chance = 0.0
    for count in counts:
        by_chance += count * count / labels
    if labels - by_chance <= 3.0:
        return bool(progress[IN_RUNS])
    kappa = (progress[REPEATS] - by_chance) / (labels - by_chance)
    return bool(kappa > (_KAPPA / 2.0 if progress[IN_RUNS] else _KAPPA + 4.0 / math.sqrt(labels)))


@helper
def note_label(by_class: Array, by_channel: Array, progress: Array, step: Struct, share: float) -> None:
    """Begin or end the quick weights. `share` is what `restraint` left of this label's step."""
    had_quick_weights, was_in_runs = has_quick_weights(progress), progress[IN_RUNS]
    is_burst = step.delay == 0 and share < _BURST_SHARE and by_class[EXCESS, step.label] > _BURST_ERRORS
    progress[BURST] = _BURST_LABELS if is_burst else max(progress[BURST] - 1.0, 0.0)
    if is_prompt(step.delay):
        progress[PROMPT_LABELS] += 1.0
        progress[IN_RUNS] = _are_in_runs(by_class[PROMPT_COUNT], progress, step.label)
    for row in range(2 if has_quick_weights(progress) and not had_quick_weights else 0):  # values, and their squares
        for j in range(by_channel.shape[1]):
            by_channel[QUICK_WEIGHT + row, j] = by_channel[CHANNEL_WEIGHT + row, j]
        for k in range(by_class.shape[1]):
            by_class[QUICK_BIAS + row, k] = by_class[BIAS + row, k]
    for j in range(by_channel.shape[1] if progress[IN_RUNS] > was_in_runs else 0):
        if by_channel[FLEETING, j]:
            by_channel[CHANNEL_WEIGHT, j] = by_channel[AVERAGE_WEIGHT, j] = by_channel[ANCHOR, j] = 0.0
