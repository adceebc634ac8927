"""The tokens of a word that is not plain ASCII, with the usual disguises removed."""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby, pairwise

from streamnb.model.text.look_alikes import as_latin, without_ornaments

_LETTER, _MARK, _UNSPACED, _SYMBOL, _INVISIBLE, _SPACE = range(6)
# Thai and Lao, Myanmar, Khmer, kana, and Han: scripts that put no spaces between words.
_UNSPACED_SCRIPTS = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u31f0-\u31ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af]"
)
# Lines through and under letters, joiners, blank fillers and variation selectors.
_DECORATION = re.compile("[\u0332-\u0338\u034f\u115f\u1160\u20d0-\u20f0\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_CYRILLIC = "аеорсухіјѕԁһԛԝӏкАВЕКМНОРСТУХІЈЅ"
_AS_LATIN = "aeopcyxijsdhqwlkABEKMHOPCTYXIJS"
_TO_LATIN = str.maketrans(_CYRILLIC + "οανικρυΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", _AS_LATIN + "oavikpuABEZHIKMNOPTYX")
_TO_CYRILLIC = str.maketrans(_AS_LATIN, _CYRILLIC)
_HAS_LATIN = re.compile("[A-Za-z]").search
_HAS_GREEK_OR_CYRILLIC = re.compile("[\u0370-\u052f]").search
# Latin letters with a stroke or without their dot, which Unicode does not take apart.
_PLAIN_LETTERS = str.maketrans("øØłŁđĐħĦŧŦıɨɇƀɉʉɍ", "oOlLdDhHtTiiebjur")
_DIGIT = re.compile(r"\d")


def fold(word: str, lowercase: bool, unaccented: bool, undisguises: bool) -> list[str]:
    """Only if it `undisguises` are the alphabets of `look_alikes` read as Latin."""
    visible = "".join([character for character in word if _kind(character) != _INVISIBLE])
    if undisguises:
        visible = without_ornaments(visible)
    tokens: list[str] = []
    for kind, run in groupby(_clusters(unicodedata.normalize("NFKC", visible)), lambda cluster: _kind(cluster[0])):
        clusters = list(run)
        if kind == _LETTER:
            token = "".join(clusters)
            if not token.isascii():
                if unaccented:  # before, so that the script shows; and after, for the marks of look-alike letters
                    token = _without_accents(_one_script(_without_accents(token)))
                token = _one_script(token)
                if undisguises:
                    token = as_latin(token)
            token = _DIGIT.sub("0", token)
            tokens.append(token.casefold() if lowercase else token)
        elif kind == _UNSPACED:
            tokens += map("".join, pairwise(clusters)) if len(clusters) > 1 else clusters
        elif kind == _SYMBOL:
            tokens += [cluster[0] for cluster in clusters]
    return tokens


@lru_cache(maxsize=2**14)
def _kind(character: str) -> int:
    category = unicodedata.category(character)
    if category == "Cf" or _DECORATION.match(character):
        return _INVISIBLE
    if category[0] == "M":
        return _MARK
    if category[0] in "LN" or character == "_":
        return _UNSPACED if category[0] == "L" and _UNSPACED_SCRIPTS.match(character) else _LETTER
    # The emoji blocks are named outright, since this Python may not know their newest members.
    is_emoji = "\U0001f300" <= character <= "\U0001faff" and category != "Sk"
    return _SYMBOL if is_emoji or category in ("So", "Sc") or character in "%!" else _SPACE


def _clusters(word: str) -> list[str]:
    """Characters, each with the combining marks that follow it."""
    clusters: list[str] = []
    for character in word:
        if clusters and _kind(character) == _MARK:
            clusters[-1] += character
        else:
            clusters.append(character)
    return clusters


def _without_accents(token: str) -> str:
    """Only on Latin letters and digits: in other scripts a mark may be a vowel, or make another letter."""
    if token.isascii():
        return token
    kept = []
    for cluster in _clusters(unicodedata.normalize("NFD", token)):
        base = cluster[0]
        is_latin = base.isascii() or unicodedata.name(base, "").startswith("LATIN")
        kept.append(base if is_latin else cluster)
    return unicodedata.normalize("NFC", "".join(kept)).translate(_PLAIN_LETTERS)


def _one_script(token: str) -> str:
    """Undo a swap of look-alike letters. A word in one script is left alone."""
    if not (_HAS_LATIN(token) and _HAS_GREEK_OR_CYRILLIC(token)):
        return token
    latin, cyrillic = token.translate(_TO_LATIN), token.translate(_TO_CYRILLIC)
    if not _HAS_GREEK_OR_CYRILLIC(latin):
        return latin
    return token if _HAS_LATIN(cyrillic) else cyrillic
