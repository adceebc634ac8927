"""Python's numbers to a matrix.

NumPy takes them one by one, and would let strings and booleans through. Having msgspec write them as MessagePack, and
reading that in a kernel, is faster and tells the types apart too.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.schema.paths import ABSENT

# MessagePack's type bytes. Each range is of integers of 1, 2, 4 and 8 bytes; a small one is its own type byte.
_NIL, _FLOAT, _UNSIGNED, _SIGNED, _AFTER_SIGNED, _SMALL_NEGATIVE = 0xC0, 0xCB, 0xCC, 0xD0, 0xD4, 0xE0


def _as_null(value: object) -> None:
    if value is not ABSENT:
        raise TypeError


_pack = msgspec.msgpack.Encoder(enc_hook=_as_null).encode


def number_matrix(rows: Sequence[tuple[object, ...]], width: int) -> Array | None:
    """With NaN for None and ABSENT. None if a value is anything but that, a float or an integer of 64 bits.

    >>> number_matrix([(1, 2.5), (None, -300)], 2).tolist(), number_matrix([(1, True)], 2)
    ([[1.0, 2.5], [nan, -300.0]], None)
    """
    try:
        packed = _pack(rows)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    matrix = np.empty((len(rows), width))
    return matrix if _unpack(packed, matrix) else None


@helper
def _list_header_bytes(length: int) -> int:
    return 1 if length < 2**4 else 3 if length < 2**16 else 5


@helper
def _big_endian(data: bytes, at: int, size: int) -> np.uint64:
    value = np.uint64(0)
    for i in range(size):
        value = value << np.uint64(8) | np.uint64(data[np.uint64(at + i)])
    return value


@kernel
def _unpack(data: bytes, matrix: Array) -> bool:
    rows, width = matrix.shape
    at = _list_header_bytes(rows)
    for row in range(rows):
        at += _list_header_bytes(width)
        for column in range(width):
            kind = data[np.uint64(at)]
            size = 0
            if kind == _FLOAT:
                size = 8
                number = np.uint64(_big_endian(data, at + 1, 8)).view(np.float64)
            elif kind == _NIL:
                number = np.float64(np.nan)
            elif kind < 0x80 or kind >= _SMALL_NEGATIVE:
                number = np.float64(np.int8(kind))
            elif _UNSIGNED <= kind < _SIGNED:
                size = 1 << (kind - _UNSIGNED)
                number = np.float64(_big_endian(data, at + 1, size))
            elif _SIGNED <= kind < _AFTER_SIGNED:
                size = 1 << (kind - _SIGNED)
                spare_bits = 64 - 8 * size
                number = np.float64(np.int64(_big_endian(data, at + 1, size)) << spare_bits >> spare_bits)
            else:
                return False
            matrix[row, column] = number
            at += 1 + size
    return True
