"""Memory, as tests can measure it without a clock."""

import gc
import sys
import tracemalloc
from contextlib import contextmanager
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace

import numpy as np


def memory_held(root):
    """The bytes of every object and array that `root` keeps alive, code and classes aside."""
    seen, pending, total = set(), [root], 0
    while pending:
        each = pending.pop()
        if id(each) in seen or isinstance(each, type | ModuleType | FunctionType | BuiltinFunctionType):
            continue
        seen.add(id(each))
        total += sys.getsizeof(each)
        pending += [each.base] if isinstance(each, np.ndarray) else gc.get_referents(each)
    return total


@contextmanager
def peak_memory():
    """Gives an object whose `bytes` are, afterwards, the most that Python and NumPy allocated at once."""
    peak = SimpleNamespace()
    tracemalloc.start()
    try:
        yield peak
        peak.bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
