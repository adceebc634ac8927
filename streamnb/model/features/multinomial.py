"""Tokens that the producer has already made: a list of them, or an object of counts."""

from itertools import islice
from typing import Any, Self

import numpy as np

from streamnb.model.features.block import Alpha, BlockType, Event, Options, Problems
from streamnb.model.features.counts import Bags, Counts, MaxFeatures
from streamnb.model.features.readings import reading
from streamnb.model.names import as_text
from streamnb.model.text import documents


class MultinomialOptions(Options):
    alpha: Alpha | None = None
    max_features: MaxFeatures | None = None

    def settled(self, weighted: bool, forgets: bool) -> Self:
        alpha = self.alpha if self.alpha is not None else 0.1 if weighted else 1.0
        return Options.settled(self.model_copy(update={"alpha": alpha}), weighted, forgets)

    def meaning(self, weighted: bool) -> dict[str, Any]:
        return super().meaning(weighted) | {"method": "weighted" if weighted else "textbook"}

    def block(self, weighted: bool) -> BlockType:
        return Multinomial

    def parse(self, value: Any) -> Any:
        """A list of (token, count)."""
        try:
            if isinstance(value, list | tuple):
                return [(token, 1.0) for token in map(as_text, value) if token]
            if isinstance(value, dict):
                pairs = [(as_text(token), reading(count) or 0.0) for token, count in value.items()]
                if all(count >= 0 for _, count in pairs):
                    return [(token, count) for token, count in pairs if token and count > 1e-100]
            elif as_text(value) is None:
                return None
        except ValueError:
            pass
        raise ValueError("a list of tokens, or an object of counts that are not negative")


class Multinomial(Counts):
    def read(self, events: list[Event], problems: Problems) -> Bags:
        texts, counts = [], []
        for pairs in self.features[0].options.convert(
            [event.get(self._name) for event in events], self._name, problems
        ):
            kept = list(islice(pairs or (), self.context.max_tokens + 1))
            texts.append(b"" if pairs is None else documents.document(token for token, _ in kept))
            counts += [count for _, count in kept]
        return documents.join(texts), np.array(counts, np.float64), events

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        return self._draw_tokens(label, count, random)
