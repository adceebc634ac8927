"""A bounded table of token counts by class: the storage and upkeep around `count_kernel`."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from streamnb.model.compiled import Array
from streamnb.model.features import absence, count_kernel
from streamnb.model.features.block import Block, Context, Event, Feature, Statistics, Undo, draw
from streamnb.model.features.count_kernel import AMOUNT, BERNOULLI, BORN, COUNTS, DOCUMENTS, FREQUENCY, LABELS, TOKENS
from streamnb.model.sheet import NOTHING, Sheet, Trace
from streamnb.model.text.documents import AFTER, END, LONGEST_TOKEN
from streamnb.model.text.vocabulary import SEED, Vocabulary

MaxFeatures = Annotated[int, Field(ge=1, le=10**9)]
EACH_ONCE = np.empty(0)
_KEPT_BY_PRUNING = 0.8  # leaves newcomers room to prove themselves, and makes prunings rare
_LISTED = 12
_PER_ENTRY = {"frequency": FREQUENCY, "labels": LABELS, "born": BORN}


# The documents (see text/documents.py), a count for each token or EACH_ONCE, and the events that they came from.
Bags = tuple[bytes, Array, list[Event]]


class Counts(Block):
    model = count_kernel.MULTINOMIAL
    tfidf = False
    shortest_token = 1

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._name, self._channel, options = features[0].name, features[0].channel, features[0].options
        self._heads = np.zeros(1, count_kernel.HEAD)
        self._head = head = self._heads[0]
        head["model"], head["weighted"], head["tfidf"] = self.model, context.weighted, self.tfidf
        head["shortest"], head["max_tokens"] = self.shortest_token, context.max_tokens
        head["max_features"] = options.max_features or context.max_features
        head["channel"], head["seed"] = features[0].channel, SEED
        # These two models divide by a count, so they cannot take an alpha of exactly zero.
        head["alpha"] = max(options.alpha, 1e-10 if self.model in (BERNOULLI, count_kernel.COMPLEMENT) else 0)
        self._load(statistics[0])
        self._ever_added = int(head["size"]) + self.pruned

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return {name: np.zeros(0) for name in [*_PER_ENTRY, "lengths"]} | {
            "letters": np.zeros(0, np.uint8),
            "counts": np.zeros((0, classes)),
            "totals": np.zeros((3, classes)),
            "gain": np.ones(1),
            "pruned": np.zeros(1),
        }

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        lengths = statistics["lengths"]
        return (
            Block.consistent(options, statistics)
            and all(len(statistics[name]) == len(lengths) for name in [*_PER_ENTRY, "counts"])
            and bool(((lengths >= 1) & (lengths <= LONGEST_TOKEN) & (lengths % 1 == 0)).all())
            and lengths.sum() == len(statistics["letters"])
            and statistics["gain"][0] >= 1
        )

    @property
    def size(self) -> int:
        return int(self._head["live"])

    def statistics(self, index: int) -> Statistics:
        table, starts = self._table[: self._head["size"]], self._vocabulary.starts[: self._head["size"] + 1]
        return {name: table[:, column] for name, column in _PER_ENTRY.items()} | {
            "lengths": np.diff(starts).astype(np.float64),
            "letters": self._vocabulary.letters[: starts[-1]],
            "counts": table[:, COUNTS:],
            "totals": self._totals,
            "gain": np.array([self._head["gain"]]),
            "pruned": np.array([float(self.pruned)]),
        }

    def missing(self, column: Bags) -> Array | None:
        is_end = np.frombuffer(column[0], np.uint8)[:-8] == END
        if not is_end[0] and not np.count_nonzero(is_end[1:] & is_end[:-1]):
            return None
        return np.diff(np.flatnonzero(is_end), prepend=-1).reshape(-1, 1) < 2

    def walk(self, column: Bags, sheet: Sheet) -> None:
        text, counts, _ = column
        amounts, trace, notes, clock = EACH_ONCE, NOTHING, sheet.notes, sheet.clock
        if notes is not NOTHING and self.tfidf:
            amounts = sheet.amounts[self._channel] = np.empty(len(text) + len(sheet.steps))
        if sheet.trust is not NOTHING and self.model != count_kernel.CATEGORY:
            most = min(len(text) // 2, len(sheet.steps) * self.context.max_tokens)
            trace = np.empty((most + 1, 3 + self.context.classes))
        results = sheet.steps, sheet.evidence, notes, amounts, trace
        while (size := count_kernel.walk(self._heads, text, counts, *self._arrays, *results, clock, sheet.decay)) < 0:
            self._load(self.statistics(0))
            clock = -1
        if size + self.pruned > self._ever_added:
            self._ever_added = size + self.pruned
            self._note_new_entries(column, sheet)
        if trace is not NOTHING:
            sheet.traces[self._channel] = Trace(text, trace[: self._head["traced"]])

    def unlearn(self, column: Bags, undo: Undo) -> None:
        feature, amounts, (text, counts, _) = self.features[0], EACH_ONCE, column
        if feature.born > undo.clock or text.startswith(AFTER):
            return
        if self.tfidf and undo.receipt is not None and feature.channel < len(undo.receipt):
            amounts = undo.receipt[int(undo.receipt[feature.channel]) :]
        count_kernel.unlearn(self._heads, text, counts, *self._arrays, amounts, undo.label, undo.weight, undo.clock)

    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        counts = self._table[: self._head["size"], COUNTS:] / self._head["gain"]
        everywhere = counts.sum(axis=1)
        by_class = {}
        for k, name in enumerate(classes):
            by_class[name] = {"count": self._totals[DOCUMENTS, k].item() / self._head["gain"].item()}
            by_class[name] |= self._describe_class(counts[:, k], everywhere)
        return {"size": self.size, "pruned": self.pruned, "classes": by_class}

    def _describe_class(self, own: Array, everywhere: Array) -> dict[str, Any]:
        """The tokens that do most to set a class apart: both frequent in it and rare elsewhere."""
        held, others = np.flatnonzero(own), everywhere - own
        prior = 0.1 / (everywhere.sum() / max(self.context.classes, 1) + 1)
        share = own[held] / max(own.sum(), 1e-300)
        log_odds = np.log((share + prior) / (others[held] / max(others.sum(), 1e-300) + prior))
        best = sorted(largest(share * log_odds * np.abs(log_odds)), key=lambda i: -log_odds[i])
        return {"strongest": [{"token": self._word(held[i]), "weight": log_odds[i].item()} for i in best]}

    def _draw_tokens(self, label: int, count: int, random: np.random.Generator) -> list[list[str] | None]:
        counts = self._table[: self._head["size"], COUNTS + label]
        documents, tokens = self._totals[[DOCUMENTS, TOKENS], label]
        if not counts.any() or not documents:
            return [None] * count
        if self.model == BERNOULLI:
            bags = [np.flatnonzero(random.random(len(counts)) < counts / documents) for _ in range(count)]
        else:
            extra = min(max(tokens / documents - 1, 0), self.context.max_tokens)
            lengths = 1 + random.poisson(0 if self.model == count_kernel.CATEGORY else extra, count)
            bags = np.split(draw(counts, lengths.sum(), random), lengths.cumsum())[:count]
        return [list(map(self._word, bag.tolist())) for bag in bags]

    def _note_new_entries(self, column: Bags, sheet: Sheet) -> None:
        """Called after a walk that added entries."""

    def _word(self, entry: int) -> str:
        return self._vocabulary.word(entry)

    def _load(self, stored: Statistics) -> None:
        """Build the working arrays, pruned to the limit and with room to grow."""
        head = self._head
        if len(stored["lengths"]) > head["max_features"]:
            stored = _pruned(stored, max(int(head["max_features"] * _KEPT_BY_PRUNING), 1))
        size, letters = len(stored["lengths"]), stored["letters"]
        spare = max(min(size, int(head["max_features"]) + 1 - size), 64) + int(head["needs_entries"])
        spare_letters = len(letters) + 1024 + int(head["needs_letters"])
        self._vocabulary = words = Vocabulary(letters, stored["lengths"], spare, spare_letters)
        self._table = np.zeros((words.capacity, COUNTS + self.context.classes))
        self._table[:size, COUNTS:] = stored["counts"]
        for name, column in _PER_ENTRY.items():
            self._table[:size, column] = stored[name]
        self._totals, self.pruned = stored["totals"].copy(), int(stored["pruned"][0])
        head["size"], head["live"], head["gain"] = size, np.count_nonzero(stored["labels"]), stored["gain"][0]
        levels = absence.build(stored["counts"], words.capacity) if self.model == BERNOULLI else np.empty((0, 0, 0))
        self._arrays = words.slots, words.letters, words.starts, self._table, self._totals, levels


def largest(values: Array) -> list[int]:
    """The indices of the largest few positive values, largest first."""
    candidates = np.flatnonzero(values > 0)
    if len(candidates) > _LISTED:
        candidates = candidates[np.argpartition(-values[candidates], _LISTED)[:_LISTED]]
    return sorted(candidates.tolist(), key=lambda i: (-values[i], i))


def _pruned(stored: Statistics, size: int) -> Statistics:
    """Keep the entries that the most labels hold; among equals, the newest."""
    kept = np.zeros(len(stored["lengths"]), bool)
    kept[np.argsort(stored["frequency"], kind="stable")[-size:]] = True
    smaller = {name: stored[name][kept] for name in [*_PER_ENTRY, "lengths", "counts"]}
    totals = stored["totals"].copy()
    totals[AMOUNT] = smaller["counts"].sum(axis=0)
    letters = stored["letters"][kept.repeat(stored["lengths"].astype(np.int64))]
    return stored | smaller | {"letters": letters, "totals": totals, "pruned": stored["pruned"] + len(kept) - size}
