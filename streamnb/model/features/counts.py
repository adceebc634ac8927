"""The base of the feature types that count tokens: the storage and upkeep around `count_kernel`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array
from streamnb.model.features import count_kernel, event_models
from streamnb.model.features.base import (
    Alpha,
    Context,
    Feature,
    FeatureModel,
    FeatureOptions,
    Observed,
    Size,
    SomeFeature,
    TableSize,
    Undo,
    draw,
)
from streamnb.model.features.count_kernel import NEEDS_ROOM, RESUME, ROOM_NEEDED, TERMS_END, TEXT_END, Documents
from streamnb.model.features.event_models import AMOUNT, BERNOULLI, CATEGORY, COMPLEMENT, DOCUMENTS, LABELED, TOKENS
from streamnb.model.features.groups import GroupReader
from streamnb.model.passages import NO_PASSAGES, Passages
from streamnb.model.stats import absence
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.stats.token_table import ENTRY_BYTES, PAYLOAD, TokenTable
from streamnb.model.text.documents import AFTER, LONGEST_TOKEN
from streamnb.model.workspace import NOT_KEPT, TokenTerms, Words, Workspace
from streamnb.schema.events import EventBatch
from streamnb.sections import Table

EACH_ONCE = np.empty(0)
_NO_LIST = np.empty(0)
_LISTED = 12
_ROOM = AFTER * 2**12  # for respaced texts; more is added as they need it


class CountOptions(FeatureOptions):
    alpha: Alpha | None = None
    max_features: Annotated[int, Field(ge=1, le=10**9)] | None = None


class Counting(NamedTuple):
    """How a feature type has its tokens counted."""

    event_model: int
    tfidf: bool = False
    presence: bool = False  # a token counts once, and a label by its surprise
    shortest_token: int = 1
    respaces: bool = False


Options = TypeVar("Options", bound=CountOptions, covariant=True)


class TokenCounts(FeatureModel[Options, Documents]):
    observed_as = Observed.TEXT

    def __init__(
        self, features: Sequence[Feature[Options]], stored: Sequence[Statistics], context: Context, counting: Counting
    ) -> None:
        super().__init__(features, stored, context)
        (feature,) = features
        self._name = feature.name
        self._channel = feature.channel
        self._counting = counting
        self._shares_words = feature.options.shares_words
        self._groups = GroupReader(feature.options.other_fields)
        # These two event models divide by a count, so they cannot take an alpha of exactly zero.
        self._alpha = max(feature.options.alpha or 0, 1e-10 if counting.event_model in (BERNOULLI, COMPLEMENT) else 0)
        self._settings = np.zeros(1, event_models.SETTINGS)
        for name, value in counting._asdict().items():
            self._settings[name] = value
        self._settings["weighted"] = context.weighted
        self._settings["channel"] = feature.channel
        self._settings["alpha"] = self._alpha
        self._settings["gain"] = stored[0]["gain"]
        self._totals = stored[0]["totals"].copy()
        self._table = TokenTable(stored[0], feature.options.max_features or context.limits.max_features)
        self._follow_table(pruned_before=int(stored[0]["pruned"][0]))

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return TokenTable.empty(classes) | {"totals": np.zeros((3, classes)), "gain": np.ones(1)}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        return super().is_sound(stored) and TokenTable.is_sound(stored) and stored["gain"][0] >= 1

    def dump(self, index: int) -> Statistics:
        return self._table.dump() | {"totals": self._totals, "gain": self._settings["gain"]}

    def add_class(self) -> None:
        self._totals = with_class(self._totals)
        self._table.add_column()
        self._follow_table(self._table.pruned)

    def size(self) -> Size:
        entries = self._table.size + 64  # a table is never without spare room
        return Size(ENTRY_BYTES * entries + self._table.letter_bytes, self._bytes_per_count * entries)

    def growth(self, events: EventBatch) -> Array:
        entries, letters = count_kernel.unseen_tokens(self._learned, self.column(events)[:3], len(events)).T
        return np.stack([ENTRY_BYTES * entries + letters, self._bytes_per_count * entries], axis=1)

    def most_growth(self, labels: int) -> Size:
        tokens = 1 if self._counting.event_model == CATEGORY else self.context.limits.max_tokens
        entries = min(labels * tokens, self._table.max_entries + tokens)
        return Size((ENTRY_BYTES + LONGEST_TOKEN) * entries, self._bytes_per_count * entries)

    @abstractmethod
    def read_documents(self, events: EventBatch, max_tokens: int) -> Documents: ...

    def read(self, events: EventBatch) -> Documents:
        if self._groups.names:
            self._groups.column(events)  # so that a bad group is noticed with the rest
        return self.read_documents(events, self.context.limits.max_tokens)

    def missing(self, events: EventBatch) -> Array | None:
        is_missing = np.isnan(self._fingerprints(events))
        return is_missing if np.count_nonzero(is_missing) else None

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        column = self.column(events)
        is_plain = workspace.undo_values is workspace.mixer_weights  # both are NOT_KEPT
        optional: tuple[Array, Array, Array] = (
            (NOT_KEPT, _NO_LIST, NOT_KEPT) if is_plain else self._records(column, workspace)
        )
        served = self._served(workspace)
        if served is not None and workspace.passages is NO_PASSAGES:
            workspace.passages = Passages.none_yet(len(workspace.steps), len(served))
        always = workspace.inputs, workspace.unknown_shares, workspace.starts
        wanted = *optional, *always, _NO_LIST if served is None else served, *workspace.passages
        text, characters = bytearray(column.text), bytearray()
        if self._counting.respaces:
            text += _ROOM
            characters = bytearray(column.characters or b"") + _ROOM
        cursor = workspace.cursor
        update_seq = workspace.update_seq
        while True:
            added = count_kernel.score_and_learn(
                self._learned,
                (text, column.counts, column.max_tokens, characters, len(column.text)),
                workspace.steps,
                workspace.evidence,
                wanted,
                cursor,
                update_seq,
                workspace.decay,
            )
            if added >= 0:
                break
            if added == NEEDS_ROOM:
                room = AFTER * max(int(cursor[ROOM_NEEDED]), len(text) // 2)
                text, characters = text + room, characters + room
            else:
                pruned_before = self._table.pruned
                self._table.rebuild()
                self._follow_table(pruned_before)
            update_seq = RESUME
        if self._counting.respaces and cursor[TEXT_END] > len(column.text):
            end = cursor[TEXT_END] + 8
            column = column._replace(text=bytes(text[:end]), characters=bytes(characters[:end]))
        if workspace.wants_inputs and self._shares_words:
            workspace.words.append(self._words(events, column))
        if added or update_seq == RESUME:
            self._note_new_entries(events, workspace)
        if wanted[2] is not NOT_KEPT:
            terms = wanted[2][: workspace.cursor[TERMS_END]]
            workspace.token_terms[self._channel] = TokenTerms(
                column.text, terms, self._counting.event_model == BERNOULLI
            )

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        column = self._read_as_learned(event, undo)
        if self.features[0].created_seq <= undo.update_seq and not column.text.startswith(AFTER):
            if self._shares_words:
                undo.words.append(self._words(event, column))
            amounts = undo.record.list_of(self._channel) if self._counting.tfidf else _NO_LIST
            count_kernel.unlearn(self._learned, column[:3], amounts, undo.label, undo.weight, undo.update_seq)

    def drop_unheld(self) -> None:
        if self._table.drop_unheld():
            self._follow_table(self._table.pruned)

    def observe(self, events: EventBatch) -> Array:
        return self._fingerprints(events)

    def _fingerprints(self, events: EventBatch) -> Array:
        """Input health and the counts of missing values both want them."""
        key = self._column_key, "fingerprints"
        if key not in events.columns:
            is_text = self.observed_as is Observed.TEXT
            events.columns[key] = count_kernel.fingerprints(self.column(events).text, len(events), is_text)
        return cast(Array, events.columns[key])

    def observe_groups(self, events: EventBatch) -> list[bytes]:
        return self._groups.by_row(events)

    def most_tokens(self, events: EventBatch) -> int:
        return 0 if self._counting.event_model == CATEGORY else len(self.column(events).text) // 2

    def log_likelihoods(self, workspace: Workspace, name: str, value: object) -> Array:
        whole = super().log_likelihoods(workspace, name, value)
        if self._channel not in workspace.token_terms:
            return whole
        text, terms, _ = workspace.token_terms[self._channel]
        if value is None:
            return np.array(whole - terms[:, 3:].sum(axis=0))
        return np.array(
            next(own[3:] for own in terms if text[int(own[1]) : int(own[2])].decode(errors="replace") == value)
        )

    def table_size(self) -> TableSize:
        return TableSize(self._table.live, self._table.pruned)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        gain = self._settings["gain"].item()
        counts = self._table.rows[:, PAYLOAD:]
        everywhere = counts.sum(axis=1) / gain
        summaries = {}
        for k, name in enumerate(classes):
            documents: Table = {
                "count": self._totals[LABELED if self._counting.presence else DOCUMENTS, k].item() / gain
            }
            summaries[name] = documents | self._summarise_class(counts[:, k] / gain, everywhere)
        return summaries

    def _summarise_class(self, own: Array, everywhere: Array) -> Table:
        """The tokens that do most to set a class apart: both frequent in it and rare elsewhere."""
        held = np.flatnonzero(own)
        others = everywhere - own
        prior = 0.1 / (everywhere.sum() / self._totals.shape[1] + 1)
        share = own[held] / max(own.sum(), 1e-300)
        log_odds = np.log((share + prior) / (others[held] / max(others.sum(), 1e-300) + prior))
        best = sorted(largest(share * log_odds * np.abs(log_odds)), key=lambda i: -log_odds[i])
        return {"strongest": [{"token": self._word(held[i]), "weight": log_odds[i].item()} for i in best]}

    def _draw_tokens(self, label: int, count: int, random: np.random.Generator) -> list[list[str] | None]:
        counts = self._table.rows[:, PAYLOAD + label]
        documents, tokens = self._totals[[DOCUMENTS, TOKENS], label]
        if not counts.any() or not documents:
            return [None] * count
        if self._counting.event_model == BERNOULLI:
            bags = [np.flatnonzero(random.random(len(counts)) < counts / documents) for _ in range(count)]
        else:
            extra = min(max(tokens / documents - 1, 0), self.context.limits.max_tokens)
            lengths = 1 + random.poisson(0 if self._counting.event_model == CATEGORY else extra, count)
            bags = np.split(draw(counts, lengths.sum(), random), lengths.cumsum())[:count]
        return [list(map(self._word, bag.tolist())) for bag in bags]

    def _words(self, events: EventBatch, column: Documents) -> Words:
        groups = self._groups.column(events) if self._groups.names else b""
        shortest = self._counting.shortest_token
        return Words(
            self._name,
            self._channel,
            column.text,
            column.characters,
            shortest,
            column.max_tokens,
            self._groups.names,
            groups,
        )

    def _read_as_learned(self, event: EventBatch, undo: Undo) -> Documents:
        return self.read_documents(event, undo.max_tokens)

    def _served(self, workspace: Workspace) -> Array | None:
        """By class, 1 if a passage may speak for it. None if the feature offers no passages."""
        return None

    def _note_new_entries(self, events: EventBatch, workspace: Workspace) -> None:
        """Called after rows that may have added entries."""

    def _word(self, entry: int) -> str:
        return self._table.word(entry)

    @property
    def _bytes_per_count(self) -> int:
        return 24 if self._counting.event_model == BERNOULLI else 8  # with its place among the `absence` levels

    def _records(self, column: Documents, workspace: Workspace) -> tuple[Array, Array, Array]:
        """The first arrays of `count_kernel.Records`, each with room for the most that the column could need."""
        undo_lists = _NO_LIST
        terms = NOT_KEPT
        most_tokens = min(len(column.text) // 2, len(workspace.steps) * column.max_tokens)
        if workspace.keeps_undo_records and self._counting.tfidf:
            undo_lists = workspace.undo_lists[self._channel] = np.empty(most_tokens + 2 * len(workspace.steps))
        if workspace.keeps_terms and self._counting.event_model != CATEGORY:
            if self._counting.respaces:  # into words of as little as one letter
                most_tokens = min(len(column.text), len(workspace.steps) * column.max_tokens)
            terms = np.empty((most_tokens + 1, 3 + self._totals.shape[1]))
        return workspace.undo_values, undo_lists, terms

    def _follow_table(self, pruned_before: int) -> None:
        """Bring what derives from the table up to date, after its arrays were made anew."""
        counts = self._table.rows[:, PAYLOAD:]
        if self._table.pruned > pruned_before:
            self._totals[AMOUNT] = counts.sum(axis=0)
        levels = np.empty((0, 0, 0))
        if self._counting.event_model == BERNOULLI:
            levels = absence.build(counts, self._totals[DOCUMENTS], len(self._table.arrays.rows), self._alpha)
        self._learned: count_kernel.PlainCounts = self._settings, self._table.arrays[:], self._totals, levels


def largest(values: Array) -> list[int]:
    """The indices of the largest few positive values, largest first."""
    candidates = np.flatnonzero(values > 0)
    if len(candidates) > _LISTED:
        candidates = candidates[np.argpartition(-values[candidates], _LISTED)[:_LISTED]]
    return sorted(candidates.tolist(), key=lambda i: (-values[i], i))
