"""Folding near-copies together, so that a flood is one item of the review queue.

A text joins the newest fold whose *first* text it nearly copies, so a fold cannot drift. Candidates are found by
prefix filtering (Chaudhuri, Ganti and Kaushik, 2006): two sets that are alike share one of their first few members.
"""

import math
import re
from collections.abc import Iterable
from zlib import crc32

from streamnb.schema.values import folded

FOLDS_KEPT = 1000
_LIKENESS = 0.6  # Jaccard's, of their words
_FEWEST_WORDS = 4
_MOST_WORDS = 128
_WORD = re.compile(r"\w+")


class Folds:
    """
    >>> folds = Folds([(1, "win a free phone today")])
    >>> folds.join(2, "Win a FREE phone, Ann"), folds.join(3, "lunch at one today?"), folds.join(4, "hi")
    (1, 3, 4)
    """

    def __init__(self, firsts: Iterable[tuple[int, str]]) -> None:
        self._words: dict[int, tuple[frozenset[int], list[int]]] = {}  # by fold, oldest first; with their prefix
        self._by_word: dict[int, set[int]] = {}
        for fold, text in firsts:
            self._start(fold, *_words(text))

    def join(self, new_fold: int, text: str) -> int:
        """Return the fold of a text, which is `new_fold` if it has no near-copy."""
        words, prefix = _words(text)
        for fold in sorted(set().union(*(self._by_word.get(word, ()) for word in prefix)), reverse=True):
            other = self._words[fold][0]
            shared = len(words & other)
            if shared >= _LIKENESS * (len(words) + len(other) - shared):
                return fold
        self._start(new_fold, words, prefix)
        return new_fold

    def _start(self, fold: int, words: frozenset[int], prefix: list[int]) -> None:
        self._words[fold] = words, prefix
        for word in prefix:
            self._by_word.setdefault(word, set()).add(fold)
        if len(self._words) > FOLDS_KEPT:
            oldest = next(iter(self._words))
            for word in self._words.pop(oldest)[1]:
                self._by_word[word].remove(oldest)
                if not self._by_word[word]:
                    del self._by_word[word]


def _words(text: str) -> tuple[frozenset[int], list[int]]:
    """A text with too few words is only like its exact copies."""
    hashes = sorted({crc32(word.encode()) for word in _WORD.findall(folded(text))})[:_MOST_WORDS]
    if len(hashes) < _FEWEST_WORDS:
        hashes = [hash(text)]
    return frozenset(hashes), hashes[: len(hashes) - math.floor(_LIKENESS * len(hashes)) + 1]
