"""The reasons for predictions: what each field, or each token, adds to the log-odds of one class over another.

Scoring leaves its terms in the workspace, and they are gathered here for many rows at once. The rules, and why:

1. **The reasons, the prior and the mixer's bias add up to the log-odds**, so a reason is what really counted.
2. **A field or a token gives one reason**, whichever channels spoke for it.
3. **A row's terms are summed in a fixed order, and ties go to the earlier feature**, so batches do not matter.
4. **Only the reasons that are given leave the kernels.** A row may have thousands of terms.
5. **A passage that decided is one more reason**, whose weight is what it added to the whole text's log-odds.
"""

import secrets
from collections.abc import Collection, Mapping
from itertools import accumulate
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.model import explain_kernel
from streamnb.model.explain_kernel import LAST_RANK, OF_THE_GROUP, OF_TOKENS, SOURCE, TERM
from streamnb.model.features.base import SomeFeatureModel
from streamnb.model.ops import Segment
from streamnb.model.passages import LIFT

_SEED = np.uint64(secrets.randbits(64) | 1)  # so that no text can be made to collide
_PASSAGE_RANK = -1
_LONGEST_PASSAGE = 200  # characters that are shown


class Reason(TypedDict):
    feature: str
    value: object  # as it was sent, one token of it, or the past in words; None if no single value stands for it
    weight: float
    passage: NotRequired[bool]  # the value is the passage of a text that decided


class Reasons(NamedTuple):
    """Those of several rows, as columns, with each row's largest first."""

    places: Array  # by reason: its row's among those that are explained
    features: list[str]
    values: list[object]
    weights: Array
    are_passages: Array

    def by_place(self, count: int) -> list[list[Reason]]:
        found: list[list[Reason]] = [[] for _ in range(count)]
        columns = self.places.tolist(), self.features, self.values, self.weights.tolist(), self.are_passages.tolist()
        for place, feature, value, weight, is_passage in zip(*columns):
            found[place].append({"feature": feature, "value": value, "weight": weight})
            if is_passage:
                found[place][-1]["passage"] = True
        return found

    def after(self, others: Mapping[int, list[Reason]]) -> "Reasons":
        """Return these, each behind the `others` of its place."""
        pairs = [(place, each) for place, own in others.items() for each in own]
        places = np.concatenate([[place for place, _ in pairs], self.places])
        order = places.argsort(kind="stable")
        features = [each["feature"] for _, each in pairs] + self.features
        values = [each["value"] for _, each in pairs] + self.values
        weights = np.concatenate([[each["weight"] for _, each in pairs], self.weights])
        are_passages = np.concatenate([[False] * len(pairs), self.are_passages])
        columns = [features[at] for at in order], [values[at] for at in order], weights[order], are_passages[order]
        return Reasons(places[order], *columns)


NO_REASONS = Reasons(np.zeros(0, np.int64), [], [], np.zeros(0), np.zeros(0, np.bool_))


def reasons(segment: Segment, rows: Array, about: Collection[int] = (), most: int = 0) -> list[list[Reason]]:
    """Return each row's `most` largest terms, for or against, or all of them. The segment needs `explain`.

    They are for the likeliest of the classes `about` over the likeliest other: by default, winner over runner-up.
    """
    return reason_columns(segment, rows, about, most).by_place(len(rows))


def reason_columns(segment: Segment, rows: Array, about: Collection[int], most: int) -> Reasons:
    """Likewise, with no object for each."""
    if not segment.visible:
        return NO_REASONS
    terms = _Terms(segment, rows, about)
    largest = terms.largest(most)
    places, fields, text = largest["place"].copy(), largest["field"], terms.text
    names = np.array(terms.names, object)[fields]
    values = np.empty(len(largest), object)
    is_token = largest["end"] > 0
    if text:
        spans = zip(largest["start"][is_token].tolist(), largest["end"][is_token].tolist())
        values[is_token] = [text[start:end].decode("utf-8", "replace") for start, end in spans]
    (shown,) = (np.array(terms.is_shown)[fields] & ~is_token).nonzero()
    shown_rows = rows[places[shown]].tolist()
    values[shown] = np.fromiter(segment.events.cells(shown_rows, names[shown].tolist()), object, len(shown))
    for at, row, field in zip(shown, shown_rows, fields[shown].tolist()) if terms.derived else ():
        if field in terms.derived:
            names[at], values[at] = terms.derived[field].in_words(names[at], segment.events.rows[row])
    return Reasons(places, names.tolist(), values.tolist(), largest["weight"].copy(), largest["rank"] == _PASSAGE_RANK)


def _shown(passage: bytes) -> bytes:
    text = " ".join(passage.decode(errors="replace").split())
    return (text if len(text) <= _LONGEST_PASSAGE else text[: _LONGEST_PASSAGE - 1] + "…").encode()


class _Terms:
    """All the terms of some rows: one for each field, and one for each token."""

    def __init__(self, segment: Segment, rows: Array, about: Collection[int]) -> None:
        self._workspace = workspace = segment.workspace
        is_about = np.zeros(workspace.probabilities.shape[1], np.bool_)
        is_about[list(about)] = True
        self._rivals = explain_kernel.choose_rivals(workspace.probabilities, rows, is_about)
        self.names: list[str] = []  # by field
        self.is_shown: list[bool] = []  # likewise: whether its own term comes with its value
        self.derived: dict[int, SomeFeatureModel] = {}  # the fields that were worked out from the past
        self.text = b""  # in which the tokens lie
        self._tokens = np.empty(len(rows) + sum(len(each.terms) for each in workspace.token_terms.values()), TERM)
        self._count = 0  # of those
        self._field_of = np.full(workspace.evidence.shape[1], -1)  # by channel
        for each in segment.feature_models:
            channels = np.array([feature.channel for feature in each.features])
            fields = len(self.names) + np.arange(len(channels))
            self._field_of[channels[:, None] + np.arange(len(each.channels))] = fields[:, None]
            if each.is_derived:
                self.derived |= dict.fromkeys(fields.tolist(), each)
            self.names += [feature.name for feature in each.features]
            self.is_shown += [each.shows_value and channels[0] not in workspace.token_terms] * len(channels)
        self._groups = {name: self._shown_field(name) for words in workspace.words for name in words.per}
        self._fields = np.zeros((len(rows), len(self.names)))
        weights = workspace.mixer_weights
        explain_kernel.sum_channels(workspace.evidence, weights, self._rivals, self._field_of, self._fields)
        for channel in workspace.token_terms:
            if self._field_of[channel] >= 0:
                self._add_tokens(channel)
        for joint in segment.joint_models:
            if joint.own.channel in workspace.source_terms:
                self._add_sources(joint.own.channel, self._field_of[[source.channel for source in joint.sources]])
            else:
                self._add_words(joint.own.channel)
        if len(workspace.passages.found):
            self._add_passages()

    def largest(self, most: int) -> Array:
        """Return those of `TERM` that are to be given, by place and then largest first."""
        terms = explain_kernel.merge_and_cut(self._fields, self._tokens[: self._count], self.text, _SEED, most)
        order = np.lexsort((terms["rank"], -np.abs(terms["weight"]), terms["place"]))
        if most:  # there are more if some tie for last
            places = terms["place"][order]
            order = order[np.arange(len(order)) - places.searchsorted(places) < most]
        return terms.take(order)

    def _shown_field(self, name: str) -> int:
        """Find a field that names a group, adding it unless it is a feature."""
        if name in self.names and self.is_shown[field := self.names.index(name)]:
            return field
        self.names.append(name)
        self.is_shown.append(True)
        return len(self.names) - 1

    def _read_tokens(self, channel: int, sources: list[tuple[int, int, int]]) -> Array:
        """Keep a channel's terms, and return their sums; see `explain_kernel.add_tokens`."""
        text, known, _ = self._workspace.token_terms[channel]
        sums = np.zeros((len(sources), 2, len(self._fields)))
        read = known, self._workspace.mixer_weights, channel, self._rivals, np.array(sources, SOURCE)
        self._count += explain_kernel.add_tokens(*read, len(self.text), self._tokens[self._count :], sums)
        self.text += text
        return sums

    def _add_tokens(self, channel: int) -> None:
        """Put a feature's tokens in the place of its own term."""
        text, _, leaves_a_rest = self._workspace.token_terms[channel]
        field = self._field_of[channel]
        (sums,) = self._read_tokens(channel, [(len(text), field, field)])
        self._fields[:, field] = self._fields[:, field] - sums[OF_TOKENS] if leaves_a_rest else 0.0

    def _add_passages(self) -> None:
        found, by_class = self._workspace.passages
        (places,) = np.nonzero(found["decided"][self._rivals[0]])
        if not len(places):
            return
        rows, first, second = self._rivals[:, places]
        characters = {words.channel: words.characters or b"" for words in self._workspace.words}
        spans = found[["channel", "start", "stop"]][rows].tolist()
        shown = [_shown(characters[channel][start:stop]) for channel, start, stop in spans]
        terms = self._tokens[self._count : self._count + len(places)]
        terms["place"], terms["field"], terms["rank"] = places, self._field_of[found["channel"][rows]], _PASSAGE_RANK
        edges = np.cumsum([len(self.text), *map(len, shown)])
        terms["start"], terms["end"] = edges[:-1], edges[1:]
        terms["weight"] = by_class[rows, LIFT, first] - by_class[rows, LIFT, second]
        self.text += b"".join([*shown, bytes(8)])  # a kernel reads eight bytes at a time
        self._count += len(terms)

    def _add_sources(self, channel: int, fields: Array) -> None:
        """Deal a joint channel's share out to its sources. One with no field was missing, and earned nothing."""
        rows, first, second = self._rivals
        terms = self._workspace.source_terms[channel]
        weights = self._workspace.mixer_weights[rows, channel, None] * (terms[rows, :, first] - terms[rows, :, second])
        self._fields[:, fields[fields >= 0]] += weights[:, fields >= 0]

    def _add_words(self, channel: int) -> None:
        """Deal the linear channel's share out to words, to categories, and to the fields that name groups."""
        words = self._workspace.words
        fields = [self._field_of[each.channel] for each in words]
        ends = accumulate(len(each.text) for each in words)
        sources = [
            (end, -1 if each.characters is None else field, LAST_RANK) for each, end, field in zip(words, ends, fields)
        ]
        for each, field, sums in zip(words, fields, self._read_tokens(channel, sources)):
            if each.characters is None:
                self._fields[:, field] += sums[OF_TOKENS]
            for name in each.per:
                self._fields[:, self._groups[name]] += sums[OF_THE_GROUP] / len(each.per)
