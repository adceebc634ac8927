"""Undoing the disguises that a text's shape alone gives away: words spelled out, and underscores for spaces.

This is done before a text is learned, so it depends on nothing but the text. That is what lets a label be taken
back with the words that it taught. What takes a vocabulary is in `features.respacing`. The rules, and why:

1. **A run of lone letters is joined at its usual gap.** Any other gap is a word's end, so any separator will do.
2. **The letters must look like language.** A table of grades or digits, a list a, b, c and a formula are left alone.
3. **Underscores are spaces only where they join six words or more**, as few identifiers do.
4. **A kernel picks out the suspect texts**, since the patterns would cost more than all else that is done to a text.
"""

import re
from collections import Counter
from itertools import pairwise

import numpy as np

from streamnb.compiled import Array, kernel
from streamnb.model.text.documents import END, SEPARATOR

_FEWEST_LETTERS = 4  # with a sign between them, as in c.a.s.h
_FEWEST_SPACED = 6
_FEWEST_IRREGULAR = 20
_FEWEST_UNDERSCORES = 5
_SEARCHED_WHOLE = 500  # characters
_ALPHABETS = (
    "0-9A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02af\u0386-\u0481\u048a-\u0586\u05d0-\u05ea\u0621-\u064a\u1d00-\u1eff"
    "\u249c-\u24e9\u3041-\u3096\u30a1-\u30fa\u4e00-\u9fff\ua722-\ua7ff\uff10-\uff19\uff21-\uff3a\uff41-\uff5a"
    "\U0001d400-\U0001d7ff\U0001f110-\U0001f189"
)
_LETTER = f"[{_ALPHABETS}][\u0300-\u036f]{{0,8}}+"
_IN_A_WORD = f"[^\\W_]|[{_ALPHABETS}\u0300-\u036f]"
_GAP = f"(?:[^\\w{_ALPHABETS}\u0300-\u036f]|_){{1,64}}+"
_LONE_LETTER = f"{_LETTER}(?!{_IN_A_WORD})"
_SPELLED = re.compile(f"(?<!{_IN_A_WORD}){_LONE_LETTER}(?:{_GAP}{_LONE_LETTER}){{{_FEWEST_LETTERS - 1},}}+")
_LETTERS_AND_GAPS = re.compile(f"({_LETTER})")
_UNDERSCORED = re.compile(rf"_(?<=[^\W_]_)_*+(?:[^\W_]++_++){{{_FEWEST_UNDERSCORES - 1}}}[^\W_]")
_CHUNK = re.compile(r"\S{11,}+")
_IS_PLAIN = np.array([chr(byte).isalnum() for byte in range(128)])
_IS_IN_A_WORD = np.array([int(byte < SEPARATOR and byte != ord("_")) for byte in range(256)])
_OF_CODE = re.compile(r"[=;()\[\]{}<>]").search
_HAS_SPACE = re.compile(r"\s").search
_VOWELS = frozenset("aeiouy")


def changed(texts: list[str], tokens: bytes) -> dict[int, str]:
    """Return, by row, the texts that read otherwise without their disguises. `tokens` has their documents."""
    found = {}
    row, position = _next_suspect(tokens, 0, 0, len(texts))
    while row < len(texts):
        if (plain := undisguised(texts[row])) != texts[row]:
            found[row] = plain
        row, position = _next_suspect(tokens, position, row + 1, len(texts))
    return found


def undisguised(text: str) -> str:
    """
    >>> undisguised("W-I-N a f.r.e.e c.r.u.i.s.e"), undisguised("c a l l   n o w ,   o k")
    ('W-I-N a free cruise', 'call now, ok')
    >>> undisguised("you_have_won_a_free_cruise"), undisguised("max_retry_count = a + b * c - d / e")
    ('you have won a free cruise', 'max_retry_count = a + b * c - d / e')
    """
    parts = []
    done = 0
    for start, stop in _without_words(text) if len(text) > _SEARCHED_WHOLE else [[0, len(text)]]:
        for run in _SPELLED.finditer(text, start, stop):
            parts += [text[done : run.start()], _joined(run)]
            done = run.end()
    text = "".join([*parts, text[done:]])
    return _CHUNK.sub(_parted, text) if _UNDERSCORED.search(text) else text


def warm_up() -> None:
    _without_words("")


def _without_words(text: str) -> list[list[int]]:
    """Return the spans that are worth searching: those between ASCII words, with room for a run of lone letters."""
    return list(_spans_between_words(b"aa " + text.encode("ascii", "replace") + b" aa").tolist())


def _parted(chunk: re.Match[str]) -> str:
    return chunk[0].replace("_", " ") if _UNDERSCORED.search(chunk[0]) else chunk[0]


def _joined(run: re.Match[str]) -> str:
    parts = _LETTERS_AND_GAPS.split(run[0])
    letters, gaps = parts[1::2], parts[2:-1:2]
    is_short = len(letters) < _FEWEST_SPACED
    if is_short and len(set(gaps)) > 2:  # as most runs are. No gap can then be usual enough
        return run[0]
    if not _is_like_language([letter[0].lower() for letter in letters]):
        return run[0]
    ((usual, count),) = Counter(gaps).most_common(1)
    if is_short and (count < _FEWEST_LETTERS - 1 or _HAS_SPACE(usual) or usual == ","):
        return run[0]
    if 2 * count > len(gaps):
        parts[2:-1:2] = [_without(usual, gap) for gap in gaps]
    elif len(letters) >= _FEWEST_IRREGULAR and 5 * sum(map(bool, map(_OF_CODE, gaps))) < len(gaps):
        is_tight = 2 * sum(map(bool, map(_HAS_SPACE, gaps))) < len(gaps)
        parts[2:-1:2] = ["" if (not _HAS_SPACE(gap) if is_tight else gap.isspace()) else gap for gap in gaps]
    return "".join(parts)


def _without(usual: str, gap: str) -> str:
    """Return a gap's own spaces and punctuation, which may have been spelled out too."""
    if gap == usual:
        return ""
    own = gap[len(usual) :: len(usual) + 1]
    if usual.join(["", *own, ""]) == gap:
        return own.replace("_", " ")
    return gap.replace("_", " ")


def _is_like_language(characters: list[str]) -> bool:
    letters = [each for each in characters if not each.isdigit()]
    if 3 * len(letters) < len(characters) or len(set(letters)) < min(0.55 * len(letters), 10) or len(letters) < 3:
        return False
    if 2 * sum(ord(second) - ord(first) == 1 for first, second in pairwise(letters)) >= len(letters):
        return False
    return not "".join(letters).isascii() or 8 * sum(each in _VOWELS for each in letters) >= len(letters)


@kernel
def _spans_between_words(padded: bytes) -> Array:
    """`padded` is a text in ASCII, with three bytes of words at each end and "?" for any other character."""
    spans = np.empty((len(padded) // (2 * _FEWEST_LETTERS) + 1, 2), np.int64)
    count = letters = 0
    pair = 0  # where the last two letters in a row began. `letters` are those since
    for at in range(2, len(padded)):
        is_plain = _IS_PLAIN[padded[at]]
        letters += is_plain | (padded[at] == ord("?"))
        if at - pair > 2 * _FEWEST_LETTERS + 1 and is_plain and _IS_PLAIN[padded[at - 1]]:
            # Each takes in two letters of the next word, lest the pattern take the first for a lone one.
            spans[count, 0], spans[count, 1] = max(pair - 1, 0), at - 2
            count += letters - 2 >= _FEWEST_LETTERS
        is_pair = is_plain & _IS_PLAIN[padded[at - 1]]
        pair, letters = at - 1 if is_pair else pair, 0 if is_pair else letters
    return spans[:count]


@kernel
def _next_suspect(tokens: bytes, position: int, first: int, rows: int) -> tuple[int, int]:
    """Return the next row that `undisguised` may change, or `rows`, and where the document after it starts."""
    text = np.frombuffer(tokens, np.uint8)
    at = np.uint64(position)
    for row in range(first, rows):
        recent = lone = underscores = 0  # the first has a bit for each of the last characters, set within a word
        byte = SEPARATOR
        while byte != END and lone < _FEWEST_LETTERS and underscores < _FEWEST_UNDERSCORES:
            byte = text[at]
            at += np.uint64(1)
            if byte & 0xC0 != 0x80:  # any other branch would be mispredicted at every word
                recent = recent << 1 | _IS_IN_A_WORD[byte]
                lone = (lone + (recent & 7 == 2)) & -int(recent & 3 != 3)
                underscores = (underscores + (byte == 0x5F) * (recent >> 1 & 1)) & -int(byte < SEPARATOR)
        is_suspect = max(lone - _FEWEST_LETTERS, underscores - _FEWEST_UNDERSCORES) >= 0
        while byte != END:
            byte = text[at]
            at += np.uint64(1)
        if is_suspect:
            return row, int(np.int64(at))
    return rows, 0
