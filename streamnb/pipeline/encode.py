"""Predictions as JSON Lines.

orjson writes a batch's ids as one list and its probabilities as another, and a kernel deals them out between
ready-made pieces. Building a dict for each event would cost more than scoring it.
"""

from typing import Any

import numpy as np
import orjson

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.sheet import EVIDENCE, NOVEL, TRUNCATED, WARMING_UP

_ALERT = 16  # joins the flags, in choosing a line's ending
_OPENING, _SEEN, _ENDINGS, _CLASSES = 0, 1, 2, 2 + 2 * _ALERT
NO_ALERTS, NO_LABELS = np.zeros(0, np.bool_), np.zeros(0, np.int32)


class Encoder:
    def __init__(self, visible: dict[int, str], classes: list[str], alerting: bool) -> None:
        self.visible, self.classes = visible, len(classes)
        names = list(map(orjson.dumps, [None, *classes]))
        pieces = [b'{"id":', b'},"labels_seen":', *(_ending(code, alerting) for code in range(2 * _ALERT))]
        for name in names:  # two pieces for each class, the first pair being for none
            pieces += [b',"prediction":%b,"probabilities":{' % name, b',"label":%b' % name * (name != b"null")]
        pieces += [b"%b%b:" % (b"," * bool(i), orjson.dumps(name)) for i, name in enumerate(visible.values())]
        self._pieces = np.frombuffer(b"".join(pieces), np.uint8)
        self._starts = np.cumsum([0, *map(len, pieces)])
        self._room = 5 * max(map(len, pieces)) + sum(map(len, pieces[len(pieces) - len(visible) :])) + 20

    def encode(self, ids: list[Any], steps: Array, probabilities: Array, alerts: Array, labels: Array) -> bytes:
        """`alerts` and `labels` may be empty. A label of -1 is not written."""
        shown = probabilities if probabilities.shape[1] == len(self.visible) else probabilities[:, list(self.visible)]
        id_list = np.frombuffer(orjson.dumps(ids), np.uint8)
        numbers = np.frombuffer(orjson.dumps(shown.ravel(), option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
        out = np.empty(len(id_list) + len(numbers) + self._room * len(ids), np.uint8)
        size = _deal(id_list, numbers, steps, alerts, labels, self._pieces, self._starts, len(self.visible), out)
        return out[:size].tobytes()


def extend(lines: bytes, extras: list[dict[str, Any]]) -> bytes:
    """Add fields to each line."""
    pairs = zip(lines.split(b"\n"), extras)
    return b"".join(
        [b"%b,%b\n" % (line[:-1], orjson.dumps(more)[1:]) if more else line + b"\n" for line, more in pairs]
    )


def _ending(code: int, alerting: bool) -> bytes:
    named = {"warming_up": WARMING_UP, "no_evidence": EVIDENCE, "novel": NOVEL, "truncated": TRUNCATED}
    flags = [name for name, bit in named.items() if (code ^ EVIDENCE) & bit]
    fields = ({"alert": bool(code & _ALERT)} if alerting else {}) | ({"flags": flags} if flags else {})
    return b"," * bool(fields) + orjson.dumps(fields)[1:] + b"\n"


@helper
def _copy(source: Array, start: int, stop: int, out: Array, at: int) -> int:
    for i in range(stop - start):
        out[np.uint64(at + i)] = source[np.uint64(start + i)]
    return at + stop - start


@helper
def _put(piece: int, pieces: Array, starts: Array, out: Array, at: int) -> int:
    return _copy(pieces, starts[piece], starts[piece + 1], out, at)


@helper
def _end_of_item(data: Array, at: int) -> int:
    """Where the item of a JSON list that starts at `at` ends."""
    depth = 0
    while depth > 0 or (data[at] != ord(",") and data[at] != ord("]")):
        if data[at] == ord('"'):
            at += 1
            while data[at] != ord('"'):
                at += 2 if data[at] == ord("\\") else 1
        else:
            depth += int((data[at] | 32) == ord("{")) - int((data[at] | 32) == ord("}"))
        at += 1
    return at


@helper
def _put_integer(value: int, out: Array, at: int) -> int:
    end, rest = at + 1, np.uint64(value)
    while rest >= np.uint64(10):
        end, rest = end + 1, rest // np.uint64(10)
    rest = np.uint64(value)
    for place in range(end - 1, at - 1, -1):
        out[place], rest = np.uint64(ord("0")) + rest % np.uint64(10), rest // np.uint64(10)
    return end


@kernel
def _deal(
    ids: Array,
    numbers: Array,
    steps: Array,
    alerts: Array,
    labels: Array,
    pieces: Array,
    starts: Array,
    classes: int,
    out: Array,
) -> int:
    at, next_id, next_number = 0, 1, np.uint64(1)
    first_name = len(starts) - 1 - classes
    for row in range(len(steps)):
        end = _end_of_item(ids, next_id)
        at = _copy(ids, next_id, end, out, _put(_OPENING, pieces, starts, out, at))
        next_id = end + 1
        at = _put(_CLASSES + 2 * (1 + steps[row].best), pieces, starts, out, at)
        for k in range(classes):
            at = _put(first_name + k, pieces, starts, out, at)
            while numbers[next_number] != ord(",") and numbers[next_number] != ord("]"):
                out[np.uint64(at)] = numbers[next_number]
                at, next_number = at + 1, next_number + np.uint64(1)
            next_number += np.uint64(1)
        at = _put_integer(steps[row].seen, out, _put(_SEEN, pieces, starts, out, at))
        if len(labels):
            at = _put(_CLASSES + 2 * (1 + labels[row]) + 1, pieces, starts, out, at)
        at = _put(_ENDINGS + steps[row].flags + (_ALERT if len(alerts) and alerts[row] else 0), pieces, starts, out, at)
    return at
