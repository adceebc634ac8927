"""Digests of JSON documents, which are equal where the documents' fields are.

A document's digest is the sum of a hash for each of its values, with the path to that value. So these do not count:

- the order of keys, white space, and how a character is escaped;
- whether a value is quoted, or padded, or how a number is spelled: `490`, `490.0`, `4.9e2` and `" 490"` are one value,
  as are `true` and `"TRUE"`, since a spreadsheet's cell cannot say which was meant;
- a value that is null, empty or NaN, which is the same as none;
- whether a path is nested, or spelled with dots as a column's name is.

The kernel reads the bytes as they came, since making a dict of each record would cost more than learning it. It is
only given what has been parsed before, but it stays within its arrays on any bytes. Digests are stored, so a change to
the hash is a change of format.
"""

from collections.abc import Sequence

import numpy as np
import orjson

from streamnb.compiled import Array, helper, kernel

_QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _MINUS, _PLUS, _SPACE, _ZERO, _NINE = b'"\\,:.-+ 09'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_LOWER_CASE = 32  # the bit that makes a letter small
_TRUE, _FALSE, _NULL, _NAN = (int.from_bytes(word) for word in (b"true", b"false", b"null", b"nan"))
_DEEPEST = 256  # past any `limits.max_depth`
_IN_OBJECT = -1  # in place of an index in a list
_START = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x9E3779B97F4A7C15)


def digests(keys: Sequence[str], documents: Sequence[bytes]) -> Array:
    """One for each document, with its event's key. Keys count letter for letter.

    >>> documents = [b'{"x": 490, "y": "a"}', b'{"y":"a","x":"4.9e2","z":null}', b'{"x": 49, "y": "a"}']
    >>> a, b, c = digests(["7"] * 3, documents).tolist()
    >>> a == b, a == c
    (True, False)
    """
    sizes = np.fromiter(map(len, documents), np.int64, len(documents))
    return _digests(np.frombuffer(orjson.dumps(keys), np.uint8), np.frombuffer(b"".join(documents), np.uint8), sizes)


@helper
def _step(state: np.uint64, value: int) -> np.uint64:
    state = (state ^ np.uint64(value)) * _PRIME
    return state << np.uint64(23) | state >> np.uint64(41)


@helper
def _mixed(state: np.uint64) -> np.uint64:
    """The last step of SplitMix64."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@helper
def _hashed(state: np.uint64, text: Array, start: int, stop: int) -> np.uint64:
    for at in range(start, stop):
        state = _step(state, text[np.uint64(at)])
    return state


@helper
def _code_unit(data: Array, at: int) -> int:
    """From four hexadecimal digits."""
    code = 0
    for place in range(at, at + 4):
        code = code << 4 | (data[place] & 15) + 9 * (data[place] >> 6)
    return code


@helper
def _unescape(data: Array, at: int, stop: int, text: Array) -> tuple[int, int]:
    """Copy the string that begins at `at` to `text`, in UTF-8. Returns where it ends, and its length."""
    length = 0
    while at < stop and data[np.uint64(at)] != _QUOTE:
        code = int(np.int64(data[np.uint64(at)]))
        at += 1
        if code == _BACKSLASH and at + 5 <= stop and data[at] == ord("u"):
            code = _code_unit(data, at + 1)
            at += 5
            if code >> 10 == 0x36 and at + 6 <= stop and data[at] == _BACKSLASH and data[at + 1] == ord("u"):
                code = 0x10000 + ((code & 1023) << 10 | _code_unit(data, at + 2) & 1023)
                at += 6
            if code >= 0x80:
                following = 1 if code < 0x800 else 2 if code < 0x10000 else 3
                text[length] = (0xFF80 >> following | code >> 6 * following) & 255
                for place in range(1, following):
                    text[length + place] = 0x80 | code >> 6 * (following - place) & 63
                length += following
                code = 0x80 | code & 63
        elif code == _BACKSLASH and at < stop:
            code = int(np.int64(data[at]))
            at += 1
            code = 10 if code == ord("n") else 13 if code == ord("r") else 9 if code == ord("t") else code
            code = 8 if code == ord("b") else 12 if code == ord("f") else code
        text[np.uint64(length)] = code
        length += 1
    return at + 1, length


@helper
def _number(text: Array, at: int, stop: int) -> np.uint64:
    """A hash of a number's sign, significant digits and exponent. It is 0 for other text, such as the code "007"."""
    is_negative = text[at] == _MINUS
    at += is_negative
    if at == stop or not _ZERO <= text[at] <= _NINE:
        return np.uint64(0)
    if text[at] == _ZERO and at + 1 < stop and _ZERO <= text[at + 1] <= _NINE:
        return np.uint64(0)
    state = significant = _PRIME  # the second leaves out the zeros at the end
    digits = magnitude = 0
    is_fraction = False
    while at < stop:
        byte = text[np.uint64(at)]
        if byte == _DOT and not is_fraction:
            is_fraction = True
        elif not _ZERO <= byte <= _NINE:
            break
        elif digits or byte != _ZERO:
            digits += 1
            magnitude += not is_fraction
            state = _step(state, byte)
            significant = state if byte != _ZERO else significant
        else:
            magnitude -= is_fraction
        at += 1
    if at < stop:
        if text[at] | _LOWER_CASE != ord("e") or not 2 <= stop - at <= 5:
            return np.uint64(0)
        sign = -1 if text[at + 1] == _MINUS else 1
        exponent = 0
        for place in range(at + 1 + (sign < 0 or text[at + 1] == _PLUS), stop):
            if not _ZERO <= text[place] <= _NINE:
                return np.uint64(0)
            exponent = 10 * exponent + text[place] - _ZERO
        magnitude += sign * exponent
    return _step(significant, 2 * magnitude + is_negative) if digits else _PRIME


@helper
def _value(text: Array, stop: int, is_quoted: bool) -> np.uint64:
    """A hash of the scalar in `text`, or 0 if it is as good as absent."""
    start = 0
    while start < stop and text[start] <= _SPACE:
        start += 1
    while start < stop and text[stop - 1] <= _SPACE:
        stop -= 1
    if start == stop:
        return np.uint64(0)
    number = _number(text, start, stop)
    if number:
        return number
    if stop - start <= len("false"):
        word = 0
        for at in range(start, stop):
            word = word << 8 | text[at] | _LOWER_CASE
        if word in (_TRUE, _FALSE):
            return np.uint64(word)
        if word in (_NULL, _NAN) and not is_quoted:
            return np.uint64(0)
    return _hashed(_START, text, start, stop)


@helper
def _document(data: Array, at: int, stop: int, text: Array, paths: Array, indices: Array) -> np.uint64:
    """`paths` and `indices` are a stack, with a place for each object or list that is open."""
    total = np.uint64(0)
    path = paths[0] = _START
    indices[0] = _IN_OBJECT
    depth = 0
    expects_name = False
    while at < stop:
        byte = data[np.uint64(at)]
        if byte <= _SPACE or byte == _COLON or byte > _CLOSE_OBJECT:  # the last is of a byte-order mark
            at += 1
        elif byte in (_OPEN_OBJECT, _OPEN_LIST, _COMMA):
            if byte != _COMMA:
                depth = min(depth + 1, _DEEPEST)
                paths[depth] = _step(path, _DOT)
                indices[depth] = 0 if byte == _OPEN_LIST else _IN_OBJECT
            expects_name = indices[depth] == _IN_OBJECT
            if not expects_name:
                indices[depth] += 1
                path = _step(paths[depth], indices[depth] << 8)
            at += 1
        elif byte in (_CLOSE_OBJECT, _CLOSE_LIST):
            depth = max(depth - 1, 0)
            at += 1
        else:
            length = 0
            if byte == _QUOTE:
                at, length = _unescape(data, at + 1, stop, text)
            else:
                while at < stop and data[np.uint64(at)] not in (_COMMA, _CLOSE_OBJECT, _CLOSE_LIST):
                    text[np.uint64(length)] = data[np.uint64(at)]
                    length += 1
                    at += 1
            if expects_name:
                path = _hashed(paths[depth], text, 0, length)
                expects_name = False
            else:
                value = _value(text, length, byte == _QUOTE)
                total += _mixed(_mixed(path) + value) if value else value
    return total


@kernel
def _digests(keys: Array, data: Array, sizes: Array) -> Array:
    """`keys` is a JSON list of strings, with no spaces."""
    longest = len(keys)
    for size in sizes:
        longest = max(longest, size)
    text = np.empty(longest, np.uint8)
    paths = np.empty(_DEEPEST + 1, np.uint64)
    indices = np.empty(_DEEPEST + 1, np.int64)
    found = np.empty(len(sizes), np.int64)
    at = key_at = 0
    for row in range(len(sizes)):
        key_at, length = _unescape(keys, key_at + 2, len(keys), text)
        key = _hashed(_START, text, 0, length)
        found[row] = _mixed(_mixed(key) + _document(data, at, at + sizes[row], text, paths, indices))
        at += sizes[row]
    return found
