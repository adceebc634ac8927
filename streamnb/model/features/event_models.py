"""What a bag of tokens says about each class, under the four *event models* that share the count kernel.

| Event model | A token's term, for class k |
| --- | --- |
| CATEGORY, MULTINOMIAL | Its amount times the logarithm of its smoothed share of k's counts |
| COMPLEMENT | Minus the same, on the counts of all other classes (Rennie et al., 2003) |
| BERNOULLI | The log-odds of its being in one of k's texts. `absence` adds the words that are not there |

For a learned mixer, the smoothed share becomes the lift L of docs/model.md, which is zero for an unseen token.
Either way the share is `offset + slope · count`, with the two found once for each document.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper
from streamnb.model.stats import absence
from streamnb.model.stats.maths import CLIP, centre, ln, softmax, total
from streamnb.model.stats.token_table import FREQUENCY, LABELS, PAYLOAD, TableArrays

CATEGORY, MULTINOMIAL, COMPLEMENT, BERNOULLI = range(4)
AMOUNT, DOCUMENTS, TOKENS, LABELED = range(4)  # only `presence` has the last: DOCUMENTS before their surprise
CHUNK = 64  # tokens whose logarithms are taken in one vectorised pass
_OFFSET, _SLOPE = range(2)
_FULL_SURPRISE = 0.1  # the error from which a label counts in full
_LEAST_SURPRISE = 1e-6
SETTINGS = np.dtype(
    [
        ("event_model", np.int64),
        ("weighted", np.int64),
        ("tfidf", np.int64),
        ("presence", np.int64),
        ("shortest_token", np.int64),
        ("respaces", np.int64),
        ("channel", np.int64),
        ("alpha", np.float64),
        ("gain", np.float64),  # see count_kernel
    ]
)


class Counts(NamedTuple):
    """All that a feature has learned."""

    settings: Array  # one SETTINGS
    table: TableArrays  # its payload is a count for each class
    totals: Array  # [(AMOUNT, DOCUMENTS, TOKENS), class]
    levels: Array  # see `absence`; empty unless BERNOULLI


class Scratch(NamedTuple):
    edges: Array  # of a document's tokens
    order: Array  # each token's place in the bag
    bag: Array  # of vocabulary.TOKEN, with room for a window's behind it
    places: Array  # in the bag
    shares: Array  # [(_OFFSET, _SLOPE), class]
    logs: Array


@helper
def set_amounts(counts: Counts, bag: Array, logs: Array) -> None:
    """How much each token says, and adds when learned: 1, its count, or its share of a unit-length TF-IDF vector."""
    settings = counts.settings[0]
    for i in range(len(bag)):
        bag[i].amount = 1.0 if settings.event_model == BERNOULLI or settings.presence else bag[i].count
    if settings.tfidf:
        documents = total(counts.totals[DOCUMENTS]) + 2.0 * settings.gain
        for i in range(len(bag)):
            frequency = counts.table.rows[bag[i].entry, FREQUENCY] if bag[i].entry >= 0 else 0.0
            logs[i] = frequency + 2.0 * settings.gain
        for i in range(len(bag)):
            logs[i] = ln(documents / logs[i])
        for i in range(len(bag)):
            bag[i].amount *= 1.0 + logs[i]
    if settings.tfidf or (settings.weighted and settings.event_model in (MULTINOMIAL, COMPLEMENT)):
        squares = 0.0
        for i in range(len(bag)):
            squares += bag[i].amount ** 2
        scale = 1.0 / math.sqrt(squares) if squares > 0.0 else 0.0
        for i in range(len(bag)):
            bag[i].amount *= scale


@helper
def _set_shares(counts: Counts, shares: Array) -> None:
    settings = counts.settings[0]
    amounts = counts.totals[AMOUNT]
    classes = len(amounts)
    live = counts.table.header[0].live
    everything = total(amounts)
    if settings.event_model == COMPLEMENT:
        mean_size = everything * (classes - 1) / classes / settings.gain + 1.0
    else:
        mean_size = everything / classes / settings.gain + 1.0
    for k in range(classes):
        stored_size = max(everything - amounts[k], 0.0) if settings.event_model == COMPLEMENT else amounts[k]
        size = stored_size / settings.gain
        if settings.weighted:
            shares[_OFFSET, k] = 1.0
            shares[_SLOPE, k] = mean_size / (settings.alpha * (size + 1.0) * settings.gain)
        elif size + settings.alpha > 1e-200:
            smoothed = size + settings.alpha * live
            shares[_OFFSET, k] = settings.alpha / smoothed
            shares[_SLOPE, k] = 1.0 / (smoothed * settings.gain)
        else:  # no counts and no smoothing: every token is as likely as any other
            shares[_OFFSET, k] = 1.0 / live
            shares[_SLOPE, k] = 0.0


@helper
def _set_odds(counts: Counts, own: Array, shares: Array, odds: Array) -> None:
    """`own` is one token's counts. Its terms are the logarithms of `odds`."""
    settings = counts.settings[0]
    if settings.event_model == BERNOULLI:
        for k in range(len(own)):
            odds[k] = (own[k] + settings.alpha) / (max(counts.totals[DOCUMENTS, k] - own[k], 0.0) + settings.alpha)
    elif settings.event_model == COMPLEMENT:
        everywhere = total(own)
        for k in range(len(own)):
            odds[k] = 1.0 / (shares[_OFFSET, k] + shares[_SLOPE, k] * (everywhere - own[k]))
    else:
        for k in range(len(own)):
            odds[k] = shares[_OFFSET, k] + shares[_SLOPE, k] * own[k]


@helper
def _add_terms(counts: Counts, bag: Array, known: Array, scratch: Scratch, evidence: Array, terms: Array) -> None:
    classes = len(evidence)
    logs = scratch.logs
    for i in range(len(known)):
        _set_odds(counts, counts.table.rows[bag[known[i]].entry, PAYLOAD:], scratch.shares, logs[i * classes :])
    for i in range(len(known) * classes):
        logs[i] = ln(logs[i])
    for i in range(len(known)):
        token = bag[known[i]]
        own = logs[i * classes : (i + 1) * classes]
        amount = token.amount
        for k in range(classes):
            evidence[k] += amount * own[k]
        if len(terms):
            terms[i, 1] = token.start
            terms[i, 2] = token.start + token.length
            for k in range(classes):
                terms[i, 3 + k] = amount * own[k]


@helper
def score(counts: Counts, bag: Array, scratch: Scratch, evidence: Array, terms: Array) -> int:
    """Write the evidence, and the known tokens' `terms` unless that array is empty.

    Returns how many tokens are known, or -1 if the bag gives no evidence.
    """
    settings = counts.settings[0]
    live = counts.table.header[0].live
    known = scratch.places
    count = 0
    for i in range(len(bag)):
        known[count] = i
        count += bag[i].entry >= 0 and counts.table.rows[bag[i].entry, LABELS] > 0.0
    if live == 0 or (count == 0 and settings.event_model != BERNOULLI):
        return -1
    _set_shares(counts, scratch.shares)
    for start in range(0, count, CHUNK):
        _add_terms(counts, bag, known[start : min(start + CHUNK, count)], scratch, evidence, terms[start:])
    scale = 1.0
    if settings.event_model == BERNOULLI:
        for k in range(len(evidence)):
            evidence[k] += absence.all_absent(counts.levels[k], counts.totals[DOCUMENTS, k], live, settings.alpha)
        scale = 1.0 / math.sqrt(count + 1.0)
    if settings.presence:  # to unit length over the known tokens alone, or padding with nonsense would dilute them
        squares = 0.0
        for i in range(count):
            squares += bag[known[i]].amount ** 2
        scale = 1.0 / math.sqrt(squares)
    if settings.weighted:
        centre(evidence, CLIP if settings.event_model in (CATEGORY, BERNOULLI) else np.inf, scale)
        for i in range(min(count, len(terms))):
            centre(terms[i, 3:], np.inf, scale)
    return count


@helper
def surprise(counts: Counts, evidence: Array, k: int, shares: Array) -> float:
    """The share of its weight that a label is learned with: less, the surer this feature alone already was of it.

    So a flood of copies of one message teaches about as much as a few do.
    """
    documents = counts.totals[DOCUMENTS]
    if total(documents) <= documents[k]:  # with no other class to mistake it for, being sure means nothing
        return 1.0
    for other in range(len(evidence)):
        shares[other] = ln(documents[other] / counts.settings[0].gain + 1.0) + evidence[other]
    softmax(shares)
    return float(min(max((1.0 - shares[k]) / _FULL_SURPRISE, _LEAST_SURPRISE), 1.0))
