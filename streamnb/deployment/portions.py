"""Cutting a stream into lists of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_portions(
    items: Iterable[T], size_of: Callable[[T], int], most: int, is_full: Callable[[int], bool] = lambda count: False
) -> Iterator[list[T]]:
    """Yield lists that each end with the item which takes their size over `most`, or whose count `is_full`."""
    portion: list[T] = []
    size = 0
    for item in items:
        portion.append(item)
        size += size_of(item)
        if size > most or is_full(len(portion)):
            yield portion
            portion = []
            size = 0
    if portion:
        yield portion
