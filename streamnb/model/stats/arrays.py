"""Growing the arrays in which statistics are kept."""

import numpy as np

from streamnb.compiled import Array

# One feature's stored arrays, by name. An array that starts with no rows may come to have any number of them.
Statistics = dict[str, Array]


def with_class(array: Array) -> Array:
    """A copy with one more place, of zeros, along the last axis."""
    wider = np.zeros((*array.shape[:-1], array.shape[-1] + 1), array.dtype)
    wider[..., :-1] = array
    return wider


def with_rows(array: Array, more: Array) -> Array:
    """`array` followed by `more`. Spare room is kept behind the result, so that adding rows one by one is linear."""
    size = len(array) + len(more)
    room = array.base
    is_prefix = isinstance(room, np.ndarray) and room.strides == array.strides and room.ctypes.data == array.ctypes.data
    if not (is_prefix and isinstance(room, np.ndarray) and room.shape[1:] == array.shape[1:] and len(room) >= size):
        room = np.zeros((size + size // 4, *array.shape[1:]), array.dtype)
        room[: len(array)] = array
    room[len(array) : size] = more
    return room[:size]
