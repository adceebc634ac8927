"""Texts to documents.

ASCII is tokenised for a whole batch at once, by one `bytes.translate`. Other words are first rewritten as their
tokens with spaces between, which that same pass then leaves alone.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from threading import Lock
from typing import Literal, NamedTuple

from streamnb.errors import ConfigError
from streamnb.model.text import documents, spelling
from streamnb.model.text.folding import fold
from streamnb.model.text.stop_words import ENGLISH

_SYMBOLS = [(symbol, b" %b " % symbol) for symbol in (b"$", b"%", b"!")]
_PIECE = re.compile(r"\S{1,256}")
_TWO_LETTERS = re.compile(r"\w\w+")
_TOKEN = re.compile(rb"[^\xfe]+")
_CACHED_BYTES = 64
_TO_CHARACTERS = bytes(
    ord(" ") if byte < ord(" ") or byte == documents.SEPARATOR else byte for byte in bytes(range(256)).lower()
)


class TokenizerOptions(NamedTuple):
    tokenizer: str
    lowercase: bool
    token_pattern: str | None
    stop_words: Literal["english"] | list[str] | None
    stem: str | None
    lemmatize: str | None
    ngrams: list[int]


class Encoded(NamedTuple):
    text: bytes  # see `documents`
    characters: bytes | None  # the same bytes before punctuation and digits were blanked, in lower case


class Tokenizer:
    """
    >>> tokenizer = Tokenizer(TokenizerOptions("universal", True, None, None, None, None, [1, 1]))
    >>> documents.tokens(tokenizer.encode(["WIN £50!"], max_tokens=100).text)
    ['win', '£', '00', '!']
    """

    def __init__(self, options: TokenizerOptions, undisguises: bool = False) -> None:
        """If it `undisguises`, it reads spelled words and look-alike alphabets as plain words."""
        self._universal = options.tokenizer != "simple"
        self._undisguises = undisguises and self._universal and not options.token_pattern
        self._unaccented = options.tokenizer == "unaccented"
        self._lowercase = options.lowercase
        self._table = bytes(map(self._translated, range(256)))
        self._pattern = re.compile(options.token_pattern) if options.token_pattern else None
        self._cached_word = lru_cache(maxsize=2**15)(self._word)
        self._reducers = reducers(options.lemmatize, options.stem)
        self._ngrams = range(options.ngrams[0], options.ngrams[1] + 1)
        stop_words = ENGLISH if options.stop_words == "english" else options.stop_words or ()
        self._stop_words = frozenset(word.lower() for word in stop_words)
        self._plain = not (self._pattern or self._reducers or self._stop_words or options.ngrams != [1, 1])
        self.shortest_token = 2 if self._plain and not self._universal else 1  # for the kernel to enforce
        self.may_respace = self._undisguises and self._plain  # its tokens are words as they are written

    def warm_up(self) -> None:
        if self._undisguises:
            spelling.warm_up()

    def encode(self, texts: list[str], max_tokens: int, with_characters: bool = False) -> Encoded:
        """Work on a text may stop once it has over `max_tokens`. Raises UnicodeError on half a surrogate pair."""
        if self._plain or self._undisguises:
            parts = [text.encode() if text.isascii() else self._beyond_ascii(text, max_tokens) for text in texts]
            data, tokens = self._joined(parts)
        if self._undisguises and (changed := spelling.changed(texts, tokens)):
            texts = [changed.get(row, text) for row, text in enumerate(texts)]
            for row, text in changed.items():
                parts[row] = text.encode() if text.isascii() else self._beyond_ascii(text, max_tokens)
            data, tokens = self._joined(parts)
        if not self._plain:
            parts = [documents.document(self._tokens(text, max_tokens)) if text.encode() else b"" for text in texts]
            data = tokens = documents.join(parts)
        return Encoded(tokens, data.translate(_TO_CHARACTERS) if with_characters else None)

    def _joined(self, parts: list[bytes]) -> tuple[bytes, bytes]:
        """Return the parts as one column: with their punctuation, and as plain words."""
        data = self._spaced(documents.join(parts))
        return data, data.translate(self._table)

    def _translated(self, byte: int) -> int:
        character = chr(byte)
        if byte >= 0x80 or character == "_" or (self._universal and character in "$%!"):
            return byte
        if character.isdigit():
            return ord("0") if self._universal else byte
        if character.isalpha():
            return ord(character.lower()) if self._lowercase else byte
        return documents.SEPARATOR

    def _spaced(self, data: bytes) -> bytes:
        """With spaces around the signs that are tokens."""
        if self._universal:
            for symbol, spaced in _SYMBOLS:
                data = data.replace(symbol, spaced)
        return data

    def _word(self, word: bytes) -> bytes:
        """Pieces are of bounded length, because normalising a long run of combining marks takes quadratic time."""
        tokens = []
        for piece in _PIECE.findall(word.decode()):
            if self._universal:
                tokens += fold(piece, self._lowercase, self._unaccented, self._undisguises)
            else:
                tokens += _TWO_LETTERS.findall(piece.lower() if self._lowercase else piece)
        return " ".join(tokens).encode()

    def _beyond_ascii(self, text: str, max_tokens: int) -> bytes:
        """The text with each word that is not ASCII replaced by its tokens."""
        data = text.encode()  # refuses half a surrogate pair
        if len(text) <= max_tokens:
            words = data.split()
            for i in [i for i, word in enumerate(words) if not word.isascii()]:
                words[i] = self._cached_word(words[i]) if len(words[i]) <= _CACHED_BYTES else self._word(words[i])
            return b" ".join(words) + b" "
        pieces = [b""]
        tokens = 0
        for match in _PIECE.finditer(text):
            word = match[0].encode()
            if not word.isascii():
                word = self._cached_word(word) if len(word) <= _CACHED_BYTES else self._word(word)
                tokens += len(word.split())
            pieces.append(word)
            if tokens > max_tokens:
                break
        return b" ".join(pieces) + b" "

    def _words(self, text: str, max_tokens: int) -> Iterable[str]:
        if self._pattern:
            matches = self._pattern.finditer(text.lower() if self._lowercase else text)
            return filter(None, (match[self._pattern.groups] for match in matches))
        data = text.encode() if text.isascii() else self._beyond_ascii(text, max_tokens)
        data = self._spaced(data).translate(self._table)
        return (match[0].decode() for match in _TOKEN.finditer(data) if self._universal or len(match[0]) > 1)

    def _tokens(self, text: str, max_tokens: int) -> Iterator[str]:
        limit = max_tokens + 1  # one too many, so that the kernel flags the cut
        words = list(
            islice((word for word in self._words(text, max_tokens) if word.lower() not in self._stop_words), limit)
        )
        for reduce in self._reducers:
            words = [reduce(word[: documents.LONGEST_TOKEN]) or word for word in words]
        grams = (words[i : i + n] for i in range(len(words)) for n in self._ngrams if i + n <= len(words))
        return islice(map(" ".join, grams), limit)


def reducers(lemmatize: str | None, stem: str | None) -> list[Callable[[str], str]]:
    """Functions from a word to its base form. Raises ConfigError for a language that is not available."""
    found: list[Callable[[str], str]] = []
    if lemmatize:
        try:
            import simplemma
        except ImportError:
            raise ConfigError("lemmatize needs simplemma: install streamnb with its [lemmatize] extra") from None
        found.append(partial(simplemma.lemmatize, lang=_LANGUAGE_CODES.get(lemmatize, lemmatize)))
        try:
            found[0]("word")
        except ValueError:
            raise ConfigError(f'lemmatize: unknown language {lemmatize!r}; give a code such as "en"') from None
    if stem:
        import Stemmer

        try:
            found.append(_one_at_a_time(Stemmer.Stemmer(stem).stemWord))
        except (KeyError, UnicodeError):
            raise ConfigError(f"stem: unknown language {stem!r}; try {', '.join(Stemmer.algorithms())}") from None
    return found


def _one_at_a_time(reduce: Callable[[str], str]) -> Callable[[str], str]:
    """A stemmer keeps state between calls, and must not be entered by two threads."""
    lock = Lock()

    def locked(word: str) -> str:
        with lock:
            return reduce(word)

    return locked


# The stemmer takes names and codes; the lemmatiser only codes.
_LANGUAGE_CODES = {
    "dutch": "nl",
    "english": "en",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
}
