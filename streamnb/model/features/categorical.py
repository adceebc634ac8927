"""One value out of an open set."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import Alpha, Context, Feature, ModelClass, Observed, SomeFeature
from streamnb.model.features.count_kernel import Documents
from streamnb.model.features.counts import EACH_ONCE, Counting, CountOptions, TokenCounts, largest
from streamnb.model.features.event_models import CATEGORY
from streamnb.model.features.groups import check_per
from streamnb.model.stats.arrays import Statistics
from streamnb.model.stats.token_table import CREATED_SEQ
from streamnb.model.text import documents
from streamnb.model.text.categories import CategoryReader
from streamnb.model.workspace import Workspace
from streamnb.schema.event_settings import Per
from streamnb.schema.events import EventBatch
from streamnb.schema.values import as_text, folded
from streamnb.sections import Table


class CategoricalOptions(CountOptions):
    alpha: Alpha = 1.0
    case_sensitive: bool = False
    per: Per | None = None
    shared_value: ClassVar[Literal["reading", "category"] | None] = "category"

    @property
    def other_fields(self) -> list[str]:
        return self.per or []

    @property
    def shares_words(self) -> bool:
        return bool(self.per)

    def with_defaults(self, context: Context) -> Self:
        check_per(self.per, context)
        return super().with_defaults(context)

    def model_class(self, context: Context) -> ModelClass:
        return Categorical

    def parse(self, value: object) -> str | None:
        return as_text(value)


class Categorical(TokenCounts[CategoricalOptions]):
    """The table is keyed by folded case. A category is printed as the label that added it spelled it."""

    observed_as = Observed.CATEGORY

    def __init__(
        self, features: Sequence[Feature[CategoricalOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context, Counting(CATEGORY))
        self._reader = CategoryReader(self._name, features[0].options.case_sensitive)
        spellings = stored[0]["spellings"].tobytes().split(documents.AFTER)
        # By the entry's CREATED_SEQ, which pruning does not renumber. One label adds at most one category.
        self._spellings = {seq: text for seq, text in zip(stored[0]["born"].tolist(), spellings) if text}

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return super().empty(feature, classes) | {"spellings": np.zeros(0, np.uint8)}

    def dump(self, index: int) -> Statistics:
        stored = super().dump(index)
        spellings = documents.AFTER.join([self._spellings.get(seq, b"") for seq in stored["born"].tolist()])
        return stored | {"spellings": np.frombuffer(spellings, np.uint8)}

    def read_documents(self, events: EventBatch, max_tokens: int) -> Documents:
        return Documents(documents.join(self._reader.read(events)), EACH_ONCE, 1)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        return [tokens and tokens[0] for tokens in self._draw_tokens(label, count, random)]

    def _note_new_entries(self, events: EventBatch, workspace: Workspace) -> None:
        created = self._table.rows[:, CREATED_SEQ]
        labeled_rows = np.flatnonzero(workspace.steps["weight"])
        for seq in created[created >= workspace.update_seq].tolist():
            text = as_text(events.value(labeled_rows[int(seq) - workspace.update_seq], self._name)) or ""
            if text != folded(text):
                self._spellings[seq] = documents.token_bytes(text)
        if len(self._spellings) > 2 * len(created):
            self._spellings = {seq: self._spellings[seq] for seq in created.tolist() if seq in self._spellings}

    def _word(self, entry: int) -> str:
        spelling = self._spellings.get(self._table.rows[entry, CREATED_SEQ], b"")
        return spelling.decode(errors="replace") or super()._word(entry)

    def _summarise_class(self, own: Array, everywhere: Array) -> Table:
        return {"commonest": {self._word(entry): own[entry].item() for entry in largest(own)}}
