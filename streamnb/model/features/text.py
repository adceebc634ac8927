"""Free text, under the multinomial, complement or Bernoulli event model."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field, field_validator

from streamnb.compiled import Array
from streamnb.errors import ConfigError
from streamnb.model.features.base import Context, Feature, ModelClass, SomeFeature, Undo
from streamnb.model.features.count_kernel import Documents
from streamnb.model.features.counts import EACH_ONCE, Counting, TokenCounts
from streamnb.model.features.event_models import BERNOULLI, COMPLEMENT, LABELED, MULTINOMIAL
from streamnb.model.features.groups import check_per
from streamnb.model.features.multinomial import BagOptions
from streamnb.model.stats.arrays import Statistics
from streamnb.model.text.tokenizer import Tokenizer, TokenizerOptions, reducers
from streamnb.model.workspace import Workspace
from streamnb.schema.event_settings import ClassName, EventSettings, Per
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.markup import visible_text
from streamnb.schema.values import as_text, class_key, whole_characters
from streamnb.sections import ONE_OR_MORE, Table, did_you_mean
from streamnb.upgrades.markup import as_it_was_read

_EVENT_MODELS = {"multinomial": MULTINOMIAL, "complement": COMPLEMENT, "bernoulli": BERNOULLI}


class TextOptions(BagOptions):
    model: Literal["multinomial", "bernoulli", "complement"] = "multinomial"
    weighting: Literal["presence", "tfidf", "counts"] | None = None
    tokenizer: Literal["unaccented", "universal", "simple"] | None = None
    lowercase: bool = True
    token_pattern: str | None = None
    stop_words: Literal["english"] | list[str] | None = None
    stem: str | None = None
    lemmatize: str | None = None
    ngrams: Annotated[list[int], Field(default_factory=lambda: [1, 1])]
    html: bool = False
    per: Per | None = None
    passages: Annotated[list[ClassName], ONE_OR_MORE] | None = None  # the classes that they serve; else the alert's
    free_to_change: ClassVar[frozenset[str]] = BagOptions.free_to_change | {"passages"}
    inherited: ClassVar[frozenset[str]] = frozenset({"weighting", "tokenizer"})

    @field_validator("ngrams", mode="before")
    @classmethod
    def _read_ngrams(cls, ngrams: object) -> object:
        span = cast(list[int], list(ngrams) if isinstance(ngrams, list | tuple) else [1, ngrams])
        if list(map(type, span)) != [int, int] or not 1 <= span[0] <= span[1] <= 5:
            raise ValueError("should be the longest n-gram (at most 5), or [shortest, longest]")
        return span

    @field_validator("stop_words", mode="before")
    @classmethod
    def _read_stop_words(cls, words: object) -> object:
        if words is None or words == "english":
            return words
        if not isinstance(words, list | tuple | set | frozenset) or not all(isinstance(word, str) for word in words):
            raise ValueError('should be "english" or a list of words')
        return sorted(set(words))

    @field_validator("passages", mode="before")
    @classmethod
    def _read_passages(cls, classes: object) -> object:
        if isinstance(classes, bool):
            raise ValueError("should be a class or a list of classes, or [] for none")
        return classes

    @field_validator("token_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern and re.compile(pattern).groups > 1:
                raise ValueError("may have at most one capturing group")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return pattern

    def check_reading(self, name: str, events: EventSettings) -> None:
        super().check_reading(name, events)
        for each in self.passages or ():
            if events.classes and class_key(each) not in map(class_key, events.classes):
                hint = did_you_mean(each, events.classes)
                raise ValueError(f"{name!r}: passages names {each!r}, which is not a declared class{hint}")

    def with_defaults(self, context: Context) -> Self:
        if self.model == "bernoulli" and self.weighting in ("tfidf", "presence"):
            raise ConfigError(f'model = "bernoulli" has a weighting of its own, so it cannot use {self.weighting}')
        if self.weighting == "presence" and not context.weighted:
            raise ConfigError('weighting = "presence" needs method = "weighted"')
        if self.passages and not context.weighted:
            raise ConfigError('passages needs method = "weighted"')
        check_per(self.per, context)
        if self.model == "bernoulli" and context.forgets:
            raise ConfigError('model = "bernoulli" cannot be used with half_life; use "multinomial"')
        reducers(self.lemmatize, self.stem)
        defaults: Table = {
            "weighting": self.weighting or ("presence" if context.weighted and self.model != "bernoulli" else "counts"),
            "tokenizer": self.tokenizer or ("unaccented" if context.weighted else "simple"),
        }
        return super().with_defaults(context).filled(defaults)

    def depends_on(self, context: Context) -> Table:
        # The complement model reads the same counts as the multinomial one.
        return super().depends_on(context) | {"model": "bernoulli" if self.model == "bernoulli" else "multinomial"}

    @property
    def other_fields(self) -> list[str]:
        return self.per or []

    @property
    def shares_words(self) -> bool:
        return True

    @property
    def includes_prior(self) -> bool:
        return self.model == "complement"

    @property
    def tokenizer_options(self) -> TokenizerOptions:
        return TokenizerOptions(**self.model_dump(include=set(TokenizerOptions._fields)))

    def model_class(self, context: Context) -> ModelClass:
        return Text

    def parse(self, value: object) -> str | None:
        """A producer that guesses types sends the comment "2000" as a number."""
        return whole_characters(value) or None if isinstance(value, str) else as_text(value)


class Text(TokenCounts[TextOptions]):
    def __init__(
        self, features: Sequence[Feature[TextOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        options = features[0].options
        self._tokenizer = Tokenizer(options.tokenizer_options, undisguises=context.weighted)
        counting = Counting(
            _EVENT_MODELS[options.model],
            tfidf=options.weighting != "counts",
            presence=options.weighting == "presence",
            shortest_token=self._tokenizer.shortest_token,
            respaces=self._tokenizer.may_respace,
        )
        super().__init__(features, stored, context, counting)
        # The `update_seq`s from which HTML, and disguises, have been read as they are today.
        self._markup_since = int(stored[0]["markup_since"][0]) if options.html else 0
        self._undisguised_since = int(stored[0]["undisguised_since"][0])

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        stored = super().empty(feature, classes) | {"undisguised_since": np.zeros(1)}
        if cast(TextOptions, feature.options).weighting == "presence":
            stored["totals"] = np.zeros((LABELED + 1, classes))
        if cast(TextOptions, feature.options).html:
            stored["markup_since"] = np.zeros(1)
        return stored

    def dump(self, index: int) -> Statistics:
        stored = super().dump(index) | {"undisguised_since": np.array([self._undisguised_since], float)}
        if self.features[0].options.html:
            stored["markup_since"] = np.array([self._markup_since], float)
        return stored

    def warm_up(self) -> None:
        self._tokenizer.warm_up()

    def read_documents(self, events: EventBatch, max_tokens: int) -> Documents:
        return self._read(events, max_tokens, self._tokenizer)

    def _read_as_learned(self, event: EventBatch, undo: Undo) -> Documents:
        if undo.update_seq < self._markup_since:
            (markup,) = event.parse(self._name, self.features[0].options.parse)
            event = EventBatch([Event(event.rows[0] | {self._name: as_it_was_read(markup or "")})])
        is_earlier = undo.update_seq < self._undisguised_since
        return self._read(event, undo.max_tokens, self._earlier_tokenizer if is_earlier else self._tokenizer)

    @cached_property
    def _earlier_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.features[0].options.tokenizer_options, undisguises=False)

    def _served(self, workspace: Workspace) -> Array | None:
        classes = workspace.watched
        if (named := self.features[0].options.passages) is not None:
            keys = set(map(class_key, named))
            classes = [k for k, name in workspace.visible.items() if class_key(name) in keys]
        if not (self.context.weighted and 0 < len(classes) < len(workspace.visible)):
            return None
        served = np.zeros(workspace.evidence.shape[2])
        for k in classes:
            served[k] = 1.0
        return served

    def _read(self, events: EventBatch, max_tokens: int, tokenizer: Tokenizer) -> Documents:
        options = self.features[0].options
        texts = None if options.html else events.strings(self._name)
        if texts is not None:
            try:
                return self._encode(texts, max_tokens, tokenizer)
            except UnicodeError:
                pass  # half a surrogate pair, which parsing replaces
        texts = [text or "" for text in events.parse(self._name, options.parse)]
        return self._encode(list(map(visible_text, texts)) if options.html else texts, max_tokens, tokenizer)

    def _encode(self, texts: list[str], max_tokens: int, tokenizer: Tokenizer) -> Documents:
        text, characters = tokenizer.encode(texts, max_tokens, with_characters=self.context.weighted)
        return Documents(text, EACH_ONCE, max_tokens, characters)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        return [None if tokens is None else " ".join(tokens) for tokens in self._draw_tokens(label, count, random)]
