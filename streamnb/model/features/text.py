"""Free text, under the multinomial, complement or Bernoulli model."""

import re
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator

from streamnb.errors import ConfigError
from streamnb.model.features.block import BlockType, Context, Event, Feature, Problems, Statistics
from streamnb.model.features.count_kernel import BERNOULLI, COMPLEMENT, MULTINOMIAL
from streamnb.model.features.counts import EACH_ONCE, Bags, Counts
from streamnb.model.features.multinomial import MultinomialOptions
from streamnb.model.text.tokenizer import Tokenizer, reducers

_MODELS = {"multinomial": MULTINOMIAL, "complement": COMPLEMENT, "bernoulli": BERNOULLI}


class TextOptions(MultinomialOptions):
    model: Literal["multinomial", "bernoulli", "complement"] = "multinomial"
    weighting: Literal["tfidf", "counts"] | None = None
    tokenizer: Literal["universal", "simple"] | None = None
    lowercase: bool = True
    token_pattern: str | None = None
    stop_words: Any = None
    stem: str | None = None
    lemmatize: str | None = None
    ngrams: Annotated[list[int], Field(default_factory=lambda: [1, 1])]

    @field_validator("ngrams", mode="before")
    @classmethod
    def _read_ngrams(cls, ngrams: Any) -> Any:
        span = list(ngrams) if isinstance(ngrams, list | tuple) else [1, ngrams]
        if list(map(type, span)) != [int, int] or not 1 <= span[0] <= span[1] <= 5:
            raise ValueError("should be the longest n-gram (at most 5), or [shortest, longest]")
        return span

    @field_validator("stop_words")
    @classmethod
    def _read_stop_words(cls, words: Any) -> Any:
        if words is None or words == "english":
            return words
        if not isinstance(words, list | tuple | set | frozenset) or not all(isinstance(word, str) for word in words):
            raise ValueError('should be "english" or a list of words')
        return sorted(set(words))

    @field_validator("token_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern and re.compile(pattern).groups > 1:
                raise ValueError("may have at most one capturing group")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    def settled(self, weighted: bool, forgets: bool) -> Self:
        if self.model == "bernoulli" and self.weighting == "tfidf":
            raise ConfigError('model = "bernoulli" only sees whether a word is there, so it cannot use tfidf')
        if self.model == "bernoulli" and forgets:
            raise ConfigError('model = "bernoulli" cannot be used with half_life; use "multinomial"')
        reducers(self.lemmatize, self.stem)
        defaults = {
            "weighting": self.weighting or ("tfidf" if weighted and self.model != "bernoulli" else "counts"),
            "tokenizer": self.tokenizer or ("universal" if weighted else "simple"),
        }
        return super().settled(weighted, forgets).model_copy(update=defaults)

    def meaning(self, weighted: bool) -> dict[str, Any]:
        # The complement model reads the same counts as the multinomial one.
        return super().meaning(weighted) | {"model": "bernoulli" if self.model == "bernoulli" else "multinomial"}

    def block(self, weighted: bool) -> BlockType:
        return Text

    def parse(self, value: Any) -> Any:
        if value is None or (isinstance(value, float) and value != value):
            return None
        if not isinstance(value, str):
            raise ValueError("a string")
        return value if value.encode() else None


class Text(Counts):
    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        options = features[0].options
        self._tokenizer = Tokenizer(options, context.max_tokens)
        self.model, self.tfidf = _MODELS[options.model], options.weighting == "tfidf"
        self.shortest_token = self._tokenizer.shortest_token
        super().__init__(features, statistics, context)

    def read(self, events: list[Event], problems: Problems) -> Bags:
        name = self._name
        texts = [event.get(name, "") for event in events]
        try:
            return self._tokenizer.encode(texts), EACH_ONCE, events
        except (AttributeError, UnicodeError):
            texts = [text or "" for text in self.features[0].options.convert(texts, name, problems)]
            return self._tokenizer.encode(texts), EACH_ONCE, events

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        return [None if tokens is None else " ".join(tokens) for tokens in self._draw_tokens(label, count, random)]
