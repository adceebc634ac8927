"""Tokens that the producer has already made: a list of them, or an object of counts."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from streamnb.model.features.base import Context, Feature, FeatureOptions, ModelClass
from streamnb.model.features.count_kernel import Documents
from streamnb.model.features.counts import Counting, CountOptions, TokenCounts
from streamnb.model.features.event_models import MULTINOMIAL
from streamnb.model.stats.arrays import Statistics
from streamnb.model.text import documents
from streamnb.schema.events import EventBatch
from streamnb.schema.values import as_text, reading
from streamnb.sections import Table


class BagOptions(CountOptions):
    """Shared with `text`. For a learned mixer a bag is scaled to unit length, so the counts depend on the method."""

    def with_defaults(self, context: Context) -> Self:
        default = 0.1 if context.weighted else 1.0
        alpha = default if self.alpha is None else self.alpha
        return FeatureOptions.with_defaults(self.filled({"alpha": alpha}), context)

    def depends_on(self, context: Context) -> Table:
        return super().depends_on(context) | {"method": "weighted" if context.weighted else "textbook"}


class TokenCount(NamedTuple):
    token: str
    times: float


class MultinomialOptions(BagOptions):
    cell: ClassVar[Literal["text", "number", "json"]] = "json"
    takes_objects: ClassVar[bool] = True

    def model_class(self, context: Context) -> ModelClass:
        return Multinomial

    def parse(self, value: object) -> list[TokenCount] | None:
        try:
            if isinstance(value, list | tuple):
                return [TokenCount(token, 1.0) for token in map(as_text, value) if token]
            if isinstance(value, dict):
                pairs = [(as_text(token), reading(count) or 0.0) for token, count in value.items()]
                if all(count >= 0 for _, count in pairs):
                    return [TokenCount(token, count) for token, count in pairs if token and count > 1e-100]
            elif as_text(value) is None:
                return None
        except ValueError:
            pass
        raise ValueError("a list of tokens, or an object of counts that are not negative")


class Multinomial(TokenCounts[MultinomialOptions]):
    def __init__(
        self, features: Sequence[Feature[MultinomialOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context, Counting(MULTINOMIAL))

    def read_documents(self, events: EventBatch, max_tokens: int) -> Documents:
        texts = []
        counts = []
        for row in range(len(events)):
            bag = events.parse_one(row, self._name, self.features[0].options.parse)
            kept = (bag or [])[: max_tokens + 1]  # one too many, so that the kernel flags the cut
            texts.append(b"" if bag is None else documents.document(each.token for each in kept))
            counts += [each.times for each in kept]
        return Documents(documents.join(texts), np.array(counts, np.float64), max_tokens)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        return self._draw_tokens(label, count, random)
