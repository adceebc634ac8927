"""Alphabets that pass for Latin letters, and that Unicode's own normalisation leaves as they are."""

import re
from string import ascii_uppercase


def _table(**by_letter: str) -> dict[int, str]:
    return {ord(each): letter for letter, look_alikes in by_letter.items() for each in look_alikes}


# No language is written in these: small capitals, and letters in brackets, black circles and black squares.
_ORNAMENTAL = (
    dict(zip(map(ord, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢɡɑɩ"), "abcdefghijklmnopqrstuvwyzgai"))
    | {first + i: ascii_uppercase[i] for first in (0x249C, 0x1F110, 0x1F150, 0x1F170) for i in range(26)}
    | {first + i: str(i + 1) for first in (0x2474, 0x24F5, 0x2776, 0x2780, 0x278A) for i in range(9)}
    | {0x24FF: "0"}
)
_FLAG_LETTERS = {0x1F1E6 + i: letter for i, letter in enumerate(ascii_uppercase)}
_MORE_THAN_A_FLAG = re.compile("[\U0001f1e6-\U0001f1ff]{3,}")
# Letters of Cyrillic, Greek, Armenian, Coptic and others, which are only suspect in a word of several scripts.
_BORROWED = _table(
    a="аαдɑⲁ", b="вьъβɓ", c="сϲςⲥ", d="ԁժɗ", e="еєεҽэɛⲉ", f="ғƒϝʄ", g="ցԍɠ", h="һнհћɦ", i="іιӏⲓ", j="јϳյנ",
    k="кκƙⲕ", l="ӀꞁƖɭ", m="мϻⲙɱ", n="пиηոռɳⲛ", o="оοσօⲟ", p="рρքⲣ", q="ԛզգ", r="гяɾ", s="ѕʂ", t="тτƭⲧ",
    u="υμսцʋ", v="νѵ", w="ԝωшщաɯ", x="хχжⲭ", y="уγүყ", z="ʐƶ",
    A="АΑ", B="ВΒЬ", C="СϹ", E="ЕΕЄΣ", F="ҒϜ", G="Ԍ", H="НΗ", I="ІΙ", J="Ј", K="КΚ", M="МΜ", N="ΝИП", O="ОΟՕ",
    P="РΡ", Q="Ԛ", R="Я", S="ЅՏ", T="ТΤ", U="Ս", V="Ѵ", W="ԜШ", X="ХΧ", Y="УΥҮ", Z="Ζ",
)  # fmt: skip
# Cherokee and Lisu have so many that a whole word can be written in them, which their own words seldom are.
_CAPITALS = _table(
    A="Ꭺꓮ", B="ᏴᏰꓐ", C="Ꮯꓚ", D="Ꭰꓓ", E="Ꭼꓰ", F="ꓝ", G="ᏀᎶꓖ", H="ᎻᏂꓧ", I="ᏆᎥꓲ", J="Ꭻꓙ", K="Ꮶꓗ", L="Ꮮꓡ", M="Ꮇꓟ",
    N="Ꮑꓠ", O="ᎾᏅꓳ", P="Ꮲꓑ", R="ᎡᏒꓣ", S="ᏚᏕꓢ", T="Ꭲꓔ", U="Ꮜꓴ", V="ᏙᏉꓦ", W="ᎳᏔꓪ", X="ꓫ", Y="ᎩᎽꓬ", Z="Ꮓꓜ",
)  # fmt: skip
_BORROWED |= _CAPITALS
_SCRIPTS = [re.compile(letters).search for letters in ("[A-Za-z]", "[\u0370-\u03ff]", "[\u0400-\u052f]")]
_SHORTEST_MIXED = 3  # shorter ones are units and symbols, such as μm
_SHORTEST_UNMIXED = 4


def without_ornaments(word: str) -> str:
    """
    >>> without_ornaments("ᴘʀɪᴢᴇ"), without_ornaments("🅦🅘🅝"), without_ornaments("🇬🇧")
    ('prize', 'WIN', '🇬🇧')
    """
    return _MORE_THAN_A_FLAG.sub(lambda run: run[0].translate(_FLAG_LETTERS), word.translate(_ORNAMENTAL))


def as_latin(token: str) -> str:
    """Return the Latin word that a token passes for, or else the token.

    >>> as_latin("wιηηєr"), as_latin("шина")
    ('winner', 'шина')
    """
    has_latin, has_greek, has_cyrillic = (search(token) for search in _SCRIPTS)
    is_mixed = has_latin or (has_greek and has_cyrillic)
    if len(token) < (_SHORTEST_MIXED if is_mixed else _SHORTEST_UNMIXED):
        return token
    latin = token.translate(_BORROWED if is_mixed else _CAPITALS)
    return latin if latin.isascii() else token
