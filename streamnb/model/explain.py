"""The reasons for predictions: what each field, or each token, adds to the log-odds of one class over another.

Scoring leaves its terms in the workspace, and they are gathered here for many rows at once. The rules, and why:

1. **The reasons, the prior and the mixer's bias add up to the log-odds**, so a reason is what really counted.
2. **A field or a token gives one reason**, whichever channels spoke for it.
3. **A row's terms are summed in a fixed order, and ties go to the earlier feature**, so batches do not matter.
4. **Only the reasons that are given become Python objects.** A row may have thousands of terms.
5. **A passage that decided is one more reason**, whose weight is what it added to the whole text's log-odds.
"""

import secrets
from collections.abc import Collection
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.base import SomeFeatureModel
from streamnb.model.joint.members import GROUP
from streamnb.model.ops import Segment
from streamnb.model.passages import LIFT
from streamnb.model.stats.vocabulary import token_key

_IMPOSSIBLE = -745.0  # stands in for the logarithm of zero, which JSON cannot hold
_SEED = np.uint64(secrets.randbits(64) | 1)  # so that no text can be made to collide
# `place` is among the rows that are explained. `rank` breaks ties. A term that is no token's has an `end` of zero.
_TERM = np.dtype([(name, np.int64) for name in ("place", "field", "rank", "start", "end")] + [("weight", np.float64)])
_LAST_RANK = 2**62
_PASSAGE_RANK = -1
_LONGEST_PASSAGE = 200  # characters that are shown


class Reason(TypedDict):
    feature: str
    value: object  # as it was sent, one token of it, or the past in words; None if no single value stands for it
    weight: float
    passage: NotRequired[bool]  # the value is the passage of a text that decided


class _Rivals(NamedTuple):
    """By place: a row of the workspace, and the classes whose log-odds are explained."""

    rows: Array
    first: Array
    second: Array


def reasons(segment: Segment, rows: Array, about: Collection[int] = (), most: int = 0) -> list[list[Reason]]:
    """Return each row's `most` largest terms, for or against, or all of them. The segment needs `explain`.

    They are for the likeliest of the classes `about` over the likeliest other: by default, winner over runner-up.
    """
    found: list[list[Reason]] = [[] for _ in range(len(rows))]
    if not segment.visible:
        return found
    terms = _Terms(segment, _rivals(segment.workspace.probabilities, rows, about))
    names, is_shown, text, events = terms.names, terms.is_shown, terms.text, segment.events.rows
    largest = terms.largest(most)
    columns = (largest[name].tolist() for name in ("place", "field", "rank", "start", "end", "weight"))
    event, event_row = None, -1
    for row, place, field, rank, start, end, weight in zip(rows[largest["place"]].tolist(), *columns):
        name = names[field]
        value: object = None
        if end:
            value = text[start:end].decode(errors="replace")
        elif is_shown[field]:
            if event is None or row != event_row:
                event, event_row = events[row], row
            value = event.get(name)
            if field in terms.derived:
                name, value = terms.derived[field].in_words(name, event)
        found[place].append({"feature": name, "value": value, "weight": weight})
        if rank == _PASSAGE_RANK:
            found[place][-1]["passage"] = True
    return found


def warm_up() -> None:
    none = np.zeros(0, np.intp)
    _sum_channels(np.zeros((0, 0, 0)), np.zeros((0, 0)), (none, none, none), none, np.zeros((0, 0)))
    _merge_and_cut(np.zeros((0, 0)), np.zeros(0, _TERM), b"", _SEED, 0)


def _shown(passage: bytes) -> bytes:
    text = " ".join(passage.decode(errors="replace").split())
    return (text if len(text) <= _LONGEST_PASSAGE else text[: _LONGEST_PASSAGE - 1] + "…").encode()


def _rivals(probabilities: Array, rows: Array, about: Collection[int]) -> _Rivals:
    own = probabilities[rows]
    is_about = np.zeros(own.shape[1], np.bool_)
    is_about[list(about)] = True
    first = np.where(is_about | (not about), own, -1.0).argmax(axis=1)
    own[:, is_about] = -1.0
    own[np.arange(len(rows)), first] = -0.5  # it is its own rival if no other is left
    return _Rivals(rows, first, own.argmax(axis=1))


class _Terms:
    """All the terms of some rows: one for each field, and one for each token."""

    def __init__(self, segment: Segment, rivals: _Rivals) -> None:
        self._workspace = workspace = segment.workspace
        self._rivals = rivals
        self._places = np.full(len(workspace.steps), -1)
        self._places[rivals.rows] = np.arange(len(rivals.rows))
        self.names: list[str] = []  # by field
        self.is_shown: list[bool] = []  # likewise: whether its own term comes with its value
        self.derived: dict[int, SomeFeatureModel] = {}  # the fields that were worked out from the past
        self.text = b""  # in which the tokens lie
        self._tokens = [np.zeros(0, _TERM)]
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
        self._fields = np.zeros((len(rivals.rows), len(self.names)))
        _sum_channels(workspace.evidence, workspace.mixer_weights, rivals[:], self._field_of, self._fields)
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
        """Return those of `_TERM` that are to be given, by place and then largest first."""
        tokens = np.concatenate(self._tokens, dtype=_TERM)
        cutoffs = _merge_and_cut(self._fields, tokens, self.text, _SEED, most)
        places, fields = np.nonzero(np.abs(self._fields) >= cutoffs[:, None])
        own = np.zeros(len(places), _TERM)
        own["place"], own["field"], own["rank"], own["weight"] = places, fields, fields, self._fields[places, fields]
        terms = np.concatenate([tokens.compress(np.abs(tokens["weight"]) >= cutoffs[tokens["place"]]), own])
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

    def _read_tokens(self, channel: int) -> Array:
        """Return a channel's terms, with neither field nor rank. They lie in the channel's own text."""
        known = self._workspace.token_terms[channel].terms
        rows = known[:, 0].astype(np.intp)
        (wanted,) = np.nonzero(self._places[rows] >= 0)
        rows = rows[wanted]
        places = self._places[rows]
        first, second = (known[wanted, 3 + classes[places]] for classes in self._rivals[1:])
        first[first == -np.inf] = second[second == -np.inf] = _IMPOSSIBLE
        tokens = np.empty(len(rows), _TERM)
        tokens["place"], tokens["start"], tokens["end"] = places, known[:, 1][wanted], known[:, 2][wanted]
        tokens["weight"] = (first - second) * self._workspace.mixer_weights[:, channel][rows]
        return tokens

    def _keep_tokens(self, channel: int, tokens: Array) -> None:
        tokens["start"] += len(self.text)
        tokens["end"] += len(self.text)
        self.text += self._workspace.token_terms[channel].text
        self._tokens.append(tokens)

    def _add_tokens(self, channel: int) -> None:
        """Put a feature's tokens in the place of its own term."""
        tokens = self._read_tokens(channel)
        tokens["field"] = tokens["rank"] = field = self._field_of[channel]
        if self._workspace.token_terms[channel].leaves_a_rest:
            self._fields[:, field] -= np.bincount(tokens["place"], tokens["weight"], len(self._fields))
        else:
            self._fields[:, field] = 0.0
        self._keep_tokens(channel, tokens)

    def _add_passages(self) -> None:
        found, by_class = self._workspace.passages
        (places,) = np.nonzero(found["decided"][self._rivals.rows])
        rows, first, second = (each[places] for each in self._rivals)
        characters = {words.channel: words.characters or b"" for words in self._workspace.words}
        spans = found[["channel", "start", "stop"]][rows].tolist()
        shown = [_shown(characters[channel][start:stop]) for channel, start, stop in spans]
        terms = np.empty(len(places), _TERM)
        terms["place"], terms["field"], terms["rank"] = places, self._field_of[found["channel"][rows]], _PASSAGE_RANK
        edges = np.cumsum([len(self.text), *map(len, shown)])
        terms["start"], terms["end"] = edges[:-1], edges[1:]
        terms["weight"] = by_class[rows, LIFT, first] - by_class[rows, LIFT, second]
        self.text += b"".join([*shown, bytes(8)])  # a kernel reads eight bytes at a time
        self._tokens.append(terms)

    def _add_sources(self, channel: int, fields: Array) -> None:
        """Deal a joint channel's share out to its sources. One with no field was missing, and earned nothing."""
        rows, first, second = self._rivals
        terms = self._workspace.source_terms[channel]
        weights = self._workspace.mixer_weights[rows, channel, None] * (terms[rows, :, first] - terms[rows, :, second])
        self._fields[:, fields[fields >= 0]] += weights[:, fields >= 0]

    def _add_words(self, channel: int) -> None:
        """Deal the linear channel's share out to words, to categories, and to the fields that name groups."""
        sources = self._workspace.words
        tokens = self._read_tokens(channel)
        is_group = tokens["end"] == GROUP
        is_word = ~is_group & (tokens["weight"] != 0)
        owners = np.cumsum([len(each.text) for each in sources]).searchsorted(tokens["start"], "right")
        tokens["field"], tokens["rank"] = self._field_of[[each.channel for each in sources]][owners], _LAST_RANK
        for number, source in enumerate(sources):
            if source.characters is None:
                own = tokens.compress((owners == number) & is_word)
                np.add.at(self._fields, (own["place"], own["field"]), own["weight"])
                is_word &= owners != number
            for name in source.per:
                own = tokens.compress((owners == number) & is_group)
                self._fields[own["place"], self._groups[name]] += own["weight"] / len(source.per)
        self._keep_tokens(channel, tokens.compress(is_word))


@kernel
def _sum_channels(evidence: Array, weights: Array, rivals: tuple[Array, ...], field_of: Array, out: Array) -> None:
    """Add what each channel gave to the log-odds to `out`, which is [place, field]."""
    rows, firsts, seconds = rivals
    for place in range(len(rows)):
        row = rows[place]
        for channel in range(len(field_of)):
            if field_of[channel] >= 0:
                first, second = evidence[row, channel, firsts[place]], evidence[row, channel, seconds[place]]
                weight = weights[row, channel]
                out[place, field_of[channel]] += weight * _finite(first) - weight * _finite(second)


@helper
def _finite(logarithm: float) -> float:
    return _IMPOSSIBLE if logarithm == -np.inf else logarithm


@helper
def _merge(tokens: Array, text: Array, seed: np.uint64, slots: Array) -> None:
    """Move the weight of each repeat of a token to its first term. `slots` is an open-addressed table of those."""
    for number in range(len(tokens)):
        token = tokens[number]
        length = token.end - token.start
        key = (token_key(text, token.start, length, seed) * seed + np.uint64(token.place << 32 | token.field)) * seed
        slot = np.int64((key ^ key >> np.uint64(32)) * seed >> np.uint64(32)) & (len(slots) - 1)
        while slots[slot] >= 0:
            other = tokens[slots[slot]]
            if other.place == token.place and other.field == token.field and other.end - other.start == length:
                alike = 0
                while alike < length and text[other.start + alike] == text[token.start + alike]:
                    alike += 1
                if alike == length:
                    other.weight += token.weight
                    token.weight = 0.0
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = number


@helper
def _note_size(sizes: Array, size: float) -> None:
    """Keep `sizes` the largest so far, in rising order."""
    at = 0
    while at < len(sizes) and size > sizes[at]:
        sizes[max(at - 1, 0)] = sizes[at]
        sizes[at] = size
        at += 1


@kernel
def _merge_and_cut(fields: Array, tokens: Array, text: bytes, seed: np.uint64, most: int) -> Array:
    """Merge each row's like tokens. Return the size that a term needs to be among its row's `most`, and not zero."""
    room = 1
    while room <= 2 * len(tokens):
        room *= 2
    slots = np.empty(room, np.int32)
    slots[:] = -1
    _merge(tokens, np.frombuffer(text, np.uint8), seed, slots)
    sizes = np.empty((len(fields), max(most, 1)))
    sizes[:] = 5e-324
    if most:
        for place in range(len(fields)):
            own = sizes[place]
            for field in range(fields.shape[1]):
                _note_size(own, abs(fields[place, field]))
        for token in tokens:
            _note_size(sizes[token.place], abs(token.weight))
    return sizes[:, 0]
