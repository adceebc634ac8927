"""One value out of an open set."""

from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.features.block import Alpha, BlockType, Context, Event, Feature, Options, Problems, Statistics
from streamnb.model.features.count_kernel import BORN, CATEGORY
from streamnb.model.features.counts import EACH_ONCE, Bags, Counts, MaxFeatures, largest
from streamnb.model.names import as_text, folded
from streamnb.model.sheet import Sheet
from streamnb.model.text import documents

_SPELLINGS_KEPT = 4096


class CategoricalOptions(Options):
    alpha: Alpha = 1.0
    max_features: MaxFeatures | None = None
    case_sensitive: bool = False

    def block(self, weighted: bool) -> BlockType:
        return Categorical

    def parse(self, value: Any) -> Any:
        return as_text(value)


class Categorical(Counts):
    """The table is keyed by folded case. A category is printed as the label that added it spelled it."""

    model = CATEGORY

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._tokens: dict[Any, bytes] = {None: b""}  # strings only: to a dict, 1 and True are one key
        spellings = statistics[0]["spellings"].tobytes().split(documents.AFTER)
        self._spellings = {born: text for born, text in zip(statistics[0]["born"].tolist(), spellings) if text}

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return Counts.empty(options, classes) | {"spellings": np.zeros(0, np.uint8)}

    def statistics(self, index: int) -> Statistics:
        stored = super().statistics(index)
        spellings = documents.AFTER.join([self._spellings.get(born, b"") for born in stored["born"].tolist()])
        return stored | {"spellings": np.frombuffer(spellings, np.uint8)}

    def read(self, events: list[Event], problems: Problems) -> Bags:
        name, known = self._name, self._tokens
        try:
            tokens = [known[event.get(name)] for event in events]
        except (KeyError, TypeError):
            values = [event.get(name) for event in events]
            tokens = list(map(self._token, values, self.features[0].options.convert(values, name, problems)))
        return documents.join(tokens), EACH_ONCE, events

    def read_one(self, event: Event, problems: Problems) -> Bags:
        try:
            return self._tokens[event.get(self._name)] + documents.TAIL, EACH_ONCE, [event]
        except (KeyError, TypeError):
            return self.read([event], problems)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        return [tokens and tokens[0] for tokens in self._draw_tokens(label, count, random)]

    def _note_new_entries(self, column: Bags, sheet: Sheet) -> None:
        born, labeled = self._table[: self._head["size"], BORN], np.flatnonzero(sheet.steps["weight"])
        for clock in born[born >= sheet.clock].tolist():
            text = as_text(column[2][labeled[int(clock) - sheet.clock]][self._name]) or ""
            if text != folded(text):
                self._spellings[clock] = documents.token_bytes(text)
        if len(self._spellings) > 2 * len(born):
            self._spellings = {clock: self._spellings[clock] for clock in born.tolist() if clock in self._spellings}

    def _word(self, entry: int) -> str:
        return self._spellings.get(self._table[entry, BORN], b"").decode(errors="replace") or super()._word(entry)

    def _describe_class(self, own: Array, everywhere: Array) -> dict[str, Any]:
        return {"commonest": {self._word(entry): own[entry].item() for entry in largest(own)}}

    def _token(self, value: Any, text: str | None) -> bytes:
        if text is None:
            return b""
        token = documents.token_bytes(text if self.features[0].options.case_sensitive else folded(text))
        if type(value) is str and len(self._tokens) < _SPELLINGS_KEPT and len(value) <= documents.LONGEST_TOKEN:
            self._tokens[value] = token
        return token
