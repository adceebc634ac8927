"""Peers at their best. Each yields (delay, probabilities) for every setting, and the caller picks with hindsight."""

from functools import cache, partial
from itertools import product

import lightgbm as lgb
import numpy as np

from benchmarks import peers
from benchmarks.streams import IN_TIME_ORDER, classes_of

FIRST_FIT = 50  # labels
GROWTH = 1.25  # of the history, between fits


def vowpal_wabbit_options(stream):
    """Four learning rates, each plain, with pairs of features, and without the rate's decay."""
    pairs = "--ngram 2" if stream.texts else "--quadratic ::"
    grid = product((0.1, 0.5, 2, 8), ("", pairs, "--power_t 0"))
    return [f"--bit_precision 20 --learning_rate {rate} {more}" for rate, more in grid]


def vowpal_wabbit(stream, events, delays):
    classes, numbers = classes_of(events), stream.numbers(events)
    make = partial(peers.VowpalWabbitOnWords, stream, numbers, classes)
    lines = list(map(make().features, standardised(events, numbers)))
    labels = [event["label"] for event in events]
    for delay, options in product(delays, vowpal_wabbit_options(stream)):
        model = make(options)
        yield delay, peers.replay(model, lines, labels, classes, delay)
        model.model.finish()


def standardised(events, numbers):
    """By the mean and deviation of the events so far, which needs no label."""
    table = np.array([[event[name] for name in numbers] for event in events], float)
    seen = np.maximum(np.isfinite(table).cumsum(axis=0), 1)
    offsets = table - np.nancumsum(table, axis=0) / seen
    scaled = offsets / np.sqrt(np.nancumsum(offsets**2, axis=0) / seen + 1e-30)
    for event, row in zip(events, np.nan_to_num(scaled).clip(-6, 6).round(4).tolist()):
        yield event | dict(zip(numbers, row))


def lightgbm(stream, events, delays):
    """Its defaults; L2 with early stopping; and, on a stream in time order, that with recent labels as features."""
    if stream.texts:
        return
    classes = classes_of(events)
    y = np.array([classes.index(event["label"]) for event in events])
    table = as_table(stream, events, stream.numbers(events))
    fit_to = partial(fit, y=y, classes=len(classes), categories=len(stream.categories))
    for stops_early in False, True:
        fit_first = cache(partial(fit_to, table, stops_early))
        for delay in delays:
            yield delay, _refitted(fit_first, table, len(classes), delay)
    for delay in delays if stream.name in IN_TIME_ORDER else ():
        wider = np.column_stack([table, *(_recent_mean(y, span, delay) for span in (1, 10, 100))])
        yield delay, _refitted(partial(fit_to, wider, True), wider, len(classes), delay)


def as_table(stream, events, numbers):
    columns = [np.unique([str(event[name]) for event in events], return_inverse=True)[1] for name in stream.categories]
    return np.column_stack(columns + [np.array([event[name] for event in events], float) for name in numbers])


def _recent_mean(y, span, delay):
    """Of the last labels that have come by each event's time."""
    known = np.maximum(np.arange(len(y)) - delay, 0)
    first = np.maximum(known - span, 0)
    sums = np.concatenate([[0], y.cumsum()])
    return (sums[known] - sums[first]) / np.maximum(known - first, 1)


def fit(table, stops_early, rows, *, y, classes, categories):
    settings = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    settings |= {"num_threads": 1, "verbose": -1}
    dataset = partial(lgb.Dataset, categorical_feature=list(range(categories)))
    if not stops_early:
        return lgb.train(settings, dataset(table[:rows], y[:rows]))
    is_held_out = np.arange(rows) % 5 == 4
    taught, held_out = (dataset(table[:rows][mask], y[:rows][mask]) for mask in (~is_held_out, is_held_out))
    stopping = lgb.early_stopping(10, verbose=False)
    return lgb.train(settings | {"lambda_l2": 1}, taught, 300, [held_out], callbacks=[stopping])


def _refitted(fit_first, table, classes, delay):
    probabilities = np.full((len(table), classes), 1 / classes)
    rows = FIRST_FIT
    while rows + delay < len(table):
        following = int(rows * GROWTH)
        served = slice(rows + delay, following + delay)
        found = fit_first(rows).predict(table[served], num_threads=1)
        probabilities[served] = np.column_stack([1 - found, found]) if classes == 2 else found
        rows = following
    return probabilities
