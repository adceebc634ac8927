"""Predictions as JSON Lines.

Building a dict for each event would cost more than scoring it. So orjson writes a batch's ids as one JSON list and
its probabilities as another, and a kernel copies their items into place between ready-made *pieces* of the line:

    {"id": | "e1" | ,"prediction":"ok","probabilities":{ | "ok": | 0.9 | ,"bad": | 0.1 | },"labels_seen": | 8 | }
"""

from collections.abc import Mapping, Sequence

import numpy as np
import orjson

from streamnb.compiled import Array, helper, kernel
from streamnb.schema.logical_types import from_mongodb
from streamnb.schema.steps import EVIDENCE, FLAG_COMBINATIONS, NEW_GROUP, NOVEL, STUCK, TRUNCATED, WARMING_UP

NO_ALERTS = np.zeros(0, np.bool_)
NO_LABELS = np.zeros(0, np.int32)
_ALERT = FLAG_COMBINATIONS  # joins the flags, in choosing a line's ending
# The pieces, in order: these two; an ending for each set of flags; a prediction and a label for no class and then
# for each class; and last, the key of each visible class's probability.
_OPENING, _LABELS_SEEN, _ENDINGS = range(3)
_CLASSES = _ENDINGS + 2 * _ALERT
_FIRST_REASON, _NEXT_REASON, _VALUE, _WEIGHT, _PASSAGE, _AFTER_REASONS = range(6)


def _packed(pieces: list[bytes]) -> tuple[Array, Array]:
    """Return them end to end, and where each starts."""
    return np.frombuffer(b"".join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)])


_OF_REASONS = _packed(
    [b',"because":[{"feature":', b'},{"feature":', b',"value":', b',"weight":', b',"passage":true', b"}]}\n"]
)


class PredictionEncoder:
    def __init__(self, visible: Mapping[int, str], classes: Sequence[str], alerting: bool) -> None:
        """`visible` are the classes whose probabilities are written, by their index in `classes`."""
        self._visible = list(visible)
        pieces = [b'{"id":', b'},"labels_seen":', *(_ending(code, alerting) for code in range(2 * _ALERT))]
        pieces += [b',"prediction":null,"probabilities":{', b""]
        for name in map(orjson.dumps, classes):
            pieces += [b',"prediction":%b,"probabilities":{' % name, b',"label":%b' % name]
        keys = [b",%b:" % orjson.dumps(name) for name in visible.values()]
        if keys:
            keys[0] = keys[0].removeprefix(b",")
        self._pieces, self._starts = _packed(pieces + keys)
        self.line_bytes = 5 * max(map(len, pieces)) + sum(map(len, keys)) + 20  # at most, less the id and numbers

    def encode(self, ids: list[object], steps: Array, probabilities: Array, alerts: Array, labels: Array) -> bytes:
        """`probabilities` is [row, class]. `alerts` and `labels` may be empty. A label of NO_CLASS is not written."""
        if probabilities.shape[1] != len(self._visible):
            probabilities = probabilities[:, self._visible]
        id_text = orjson.dumps(ids)
        if b'{"$' in id_text:
            id_text = orjson.dumps(list(map(from_mongodb, ids)))
        id_list = np.frombuffer(id_text, np.uint8)
        numbers = np.frombuffer(orjson.dumps(probabilities.ravel(), option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
        out = np.empty(len(id_list) + len(numbers) + self.line_bytes * len(ids), np.uint8)
        size = _assemble(id_list, numbers, steps, alerts, labels, self._pieces, self._starts, len(self._visible), out)
        return out[:size].tobytes()


def with_fields(lines: bytes, extras: Mapping[int, dict[str, object]]) -> bytes:
    """Add fields to some lines, by their number.

    >>> with_fields(b'{"id":1}\\n', {0: {"alert": True}})
    b'{"id":1,"alert":true}\\n'
    """
    if not extras:
        return lines
    split = lines.split(b"\n")
    for place, more in extras.items():
        if more:
            split[place] = b"%b,%b" % (split[place][:-1], orjson.dumps(more)[1:])
    return b"\n".join(split)


def with_reasons(
    lines: bytes, places: Array, features: list[str], values: list[object], weights: Array, are_passages: Array
) -> bytes:
    """Add `because` to some lines. `places` has each reason's line, in rising order.

    >>> with_reasons(b'{"id":1}\\n', np.array([0]), ["weight"], [490], np.array([2.5]), np.array([False]))
    b'{"id":1,"because":[{"feature":"weight","value":490,"weight":2.5}]}\\n'
    """
    lists = orjson.dumps(features), orjson.dumps(values), orjson.dumps(weights, option=orjson.OPT_SERIALIZE_NUMPY)
    out = np.empty(len(lines) + sum(map(len, lists)) + len(_OF_REASONS[0]) * len(places), np.uint8)
    return out[: _insert_reasons(lines, places, lists, are_passages, *_OF_REASONS, out)].tobytes()


def _ending(code: int, alerting: bool) -> bytes:
    fields: dict[str, object] = {}
    if alerting:
        fields["alert"] = bool(code & _ALERT)
    applies = {
        "warming_up": code & WARMING_UP,
        "no_evidence": not code & EVIDENCE,
        "novel": code & NOVEL,
        "stuck": code & STUCK,
        "truncated": code & TRUNCATED,
        "new_group": code & NEW_GROUP,
    }
    if any(applies.values()):
        fields["flags"] = [name for name in applies if applies[name]]
    return b",%b\n" % orjson.dumps(fields)[1:] if fields else b"}\n"


# Indices are made unsigned below, which spares Numba's test for a negative one at every byte.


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
def _copy_item(data: Array, start: int, out: Array, at: int) -> tuple[int, int]:
    """Returns where the list's next item starts, and where `out` goes on."""
    end = _end_of_item(data, start)
    return end + 1, _copy(data, start, end, out, at)


@helper
def _put_integer(value: int, out: Array, at: int) -> int:
    ten = np.uint64(10)
    end = at + 1
    rest = np.uint64(value)
    while rest >= ten:
        end += 1
        rest //= ten
    rest = np.uint64(value)
    for place in range(end - 1, at - 1, -1):
        out[place] = np.uint64(ord("0")) + rest % ten
        rest //= ten
    return end


@kernel
def _assemble(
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
    at = 0
    next_id = 1  # both lists begin with a bracket
    next_number = np.uint64(1)
    first_key = len(starts) - 1 - classes
    for row in range(len(steps)):
        next_id, at = _copy_item(ids, next_id, out, _put(_OPENING, pieces, starts, out, at))
        at = _put(_CLASSES + 2 * (1 + steps[row].best), pieces, starts, out, at)
        for k in range(classes):
            at = _put(first_key + k, pieces, starts, out, at)
            while numbers[next_number] != ord(",") and numbers[next_number] != ord("]"):
                out[np.uint64(at)] = numbers[next_number]
                at += 1
                next_number += np.uint64(1)
            next_number += np.uint64(1)
        at = _put(_LABELS_SEEN, pieces, starts, out, at)
        at = _put_integer(steps[row].labels_seen, out, at)
        if len(labels):
            at = _put(_CLASSES + 2 * (1 + labels[row]) + 1, pieces, starts, out, at)
        ending = _ENDINGS + steps[row].flags
        if len(alerts) and alerts[row]:
            ending += _ALERT
        at = _put(ending, pieces, starts, out, at)
    return at


@kernel
def _insert_reasons(
    text: bytes,
    places: Array,
    lists: tuple[bytes, bytes, bytes],
    are_passages: Array,
    pieces: Array,
    starts: Array,
    out: Array,
) -> int:
    lines = np.frombuffer(text, np.uint8)
    features, values = np.frombuffer(lists[0], np.uint8), np.frombuffer(lists[1], np.uint8)
    weights = np.frombuffer(lists[2], np.uint8)
    at = start = place = reason = 0
    feature = value = weight = 1  # each list begins with a bracket
    while start < len(lines):
        stop = start
        while lines[np.uint64(stop)] != ord("\n"):
            stop += 1
        at = _copy(lines, start, stop + 1, out, at)
        first = reason
        while reason < len(places) and places[reason] == place:
            at -= 2 * (reason == first)  # over the line's closing brace and its newline
            at = _put(_FIRST_REASON if reason == first else _NEXT_REASON, pieces, starts, out, at)
            feature, at = _copy_item(features, feature, out, at)
            value, at = _copy_item(values, value, out, _put(_VALUE, pieces, starts, out, at))
            weight, at = _copy_item(weights, weight, out, _put(_WEIGHT, pieces, starts, out, at))
            if are_passages[reason]:
                at = _put(_PASSAGE, pieces, starts, out, at)
            reason += 1
        if reason > first:
            at = _put(_AFTER_REASONS, pieces, starts, out, at)
        start = stop + 1
        place += 1
    return at
