"""A prediction's real terms: what each feature, or each token, adds to the log-odds of one class over another."""

from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.features.block import Event
from streamnb.model.plan import Scored

_IMPOSSIBLE = -745.0  # stands in for the logarithm of zero, which JSON cannot hold


class Terms:
    def __init__(self, scored: Scored) -> None:
        sheet = self._sheet = scored.sheet
        self._features = [(feature, len(block.channels)) for block in scored.blocks for feature in block.features]
        self._by_channel = _finite(sheet.evidence) * sheet.trust[:, :, None]
        rows = np.arange(len(sheet.steps) + 1)
        self._first_token = {channel: trace.terms[:, 0].searchsorted(rows) for channel, trace in sheet.traces.items()}

    def rivals(self, row: int, focus: int | None) -> tuple[int, int]:
        """`focus`, or else the winner, and the likeliest other class."""
        order = np.argsort(-self._sheet.probabilities[row], kind="stable").tolist()
        first = order[0] if focus is None else focus
        return first, next((k for k in order if k != first), first)

    def pushes(self, row: int, event: Event, focus: int | None, most: int | None) -> list[dict[str, Any]]:
        """The largest terms, for or against. What a text says apart from its tokens has a value of None."""
        first, second = self.rivals(row, focus)
        by_channel = (self._by_channel[row, :, first] - self._by_channel[row, :, second]).tolist()
        found = []
        for feature, width in self._features:
            weight = sum(by_channel[feature.channel : feature.channel + width])
            if feature.channel not in self._sheet.traces:
                value = None if feature.options.type == "vector" else event.get(feature.name)
                found.append((weight, feature.name, value))
                continue
            tokens, rest = self._tokens(feature.channel, row, first, second, most)
            found += [(push, feature.name, token) for push, token in tokens]
            if getattr(feature.options, "model", "") == "bernoulli":
                found.append((weight - rest, feature.name, None))
        found.sort(key=lambda term: -abs(term[0]))
        return [{"feature": name, "value": value, "weight": weight} for weight, name, value in found[:most] if weight]

    def log_likelihoods(self, row: int, name: str, token: str | None) -> Array:
        """By class, under `textbook`: of a feature's value, or of a token as often as the event holds it."""
        channel = next(feature.channel for feature, _ in self._features if feature.name == name)
        if channel not in self._sheet.traces:
            return np.array(self._sheet.evidence[row, channel])
        lines = self._lines(channel, row)
        if token is None:
            return np.array(self._sheet.evidence[row, channel] - lines[:, 3:].sum(axis=0))
        return np.array(next(line[3:] for line in lines if self._token(channel, line) == token))

    def _lines(self, channel: int, row: int) -> Array:
        first = self._first_token[channel]
        return self._sheet.traces[channel].terms[first[row] : first[row + 1]]

    def _token(self, channel: int, line: Array) -> str:
        return self._sheet.traces[channel].text[int(line[1]) : int(line[2])].decode(errors="replace")

    def _tokens(
        self, channel: int, row: int, first: int, second: int, most: int | None
    ) -> tuple[list[tuple[float, str]], float]:
        lines = self._lines(channel, row)
        pushes = (_finite(lines[:, 3 + first]) - _finite(lines[:, 3 + second])) * self._sheet.trust[row, channel]
        largest = np.argsort(-np.abs(pushes), kind="stable")[:most]
        return [(pushes[i].item(), self._token(channel, lines[i])) for i in largest], pushes.sum().item()


def _finite(logarithms: Array) -> Array:
    return np.where(logarithms == -np.inf, _IMPOSSIBLE, logarithms)
