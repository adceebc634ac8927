"""Each statistic's laws, on the statistic itself, so that a failure points at it."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamnb.model.stats import maths, moments, sketch
from streamnb.model.stats.arrays import with_rows
from streamnb.model.stats.token_table import TokenTable

readings = st.lists(st.tuples(st.integers(-1000, 1000), st.sampled_from([0.5, 1.0, 8.0])), min_size=2, max_size=30)


def added(pairs, offset=0.0):
    own = np.zeros((4, 1))
    for x, weight in pairs:
        moments.add.py_func(own, 0, x + offset, weight)
    return own


@given(readings)
def test_moments_are_the_weighted_mean_and_squares_at_any_offset(pairs):
    values, weights = np.array(pairs).T
    mean = np.average(values, weights=weights)
    expected = [weights.sum(), mean + 1e9, weights @ (values - mean) ** 2, len(pairs)]
    assert added(pairs, 1e9)[:, 0] == pytest.approx(expected, rel=1e-6, abs=1e-3)


@given(readings, st.data())
def test_removing_a_reading_is_never_having_added_it(pairs, data):
    place = data.draw(st.integers(0, len(pairs) - 1))
    own = added(pairs)
    moments.remove.py_func(own, 0, *pairs[place])
    assert own == pytest.approx(added(pairs[:place] + pairs[place + 1 :]), abs=1e-6)


@given(st.floats(1e-300, 1e300))
def test_the_logarithm_is_libms(x):
    assert maths.ln.py_func(x) == pytest.approx(math.log(x), rel=4e-15, abs=4e-15)


def test_a_full_sketch_keeps_its_mass_its_mean_and_its_order():
    from numba import njit

    learn = njit(lambda *arguments: sketch.learn(*arguments))
    values = np.random.default_rng(0).normal(size=2000)
    points, weights, used = np.zeros(sketch.CAPACITY + 1), np.zeros((sketch.CAPACITY + 1, 1)), 0
    for x in values:
        used = learn(points, weights, used, x, 0, 1.0, 1.0)
    assert used == sketch.CAPACITY and (np.diff(points[:used]) > 0).all()
    assert (weights[:used].sum(), points[:used] @ weights[:used, 0]) == pytest.approx((2000, values.sum()))


def test_pruning_keeps_the_commonest_tokens_and_among_equals_the_newest():
    stored = TokenTable.empty(1) | {name: np.ones(6) for name in ("labels", "born", "lengths")}
    stored |= {"frequency": np.array([1.0, 5, 1, 2, 1, 1]), "counts": np.arange(6.0).reshape(6, 1)}
    table = TokenTable(stored | {"letters": np.frombuffer(b"abcdef", np.uint8)}, max_entries=5)
    assert list(map(table.word, range(table.size))) == list("bdef") and table.pruned == 2
    assert table.dump()["counts"].ravel().tolist() == [1, 3, 4, 5]


def test_adding_rows_one_by_one_seldom_copies():
    array, places = np.zeros((1, 3)), set()
    for number in range(1, 1000):
        array = with_rows(array, np.full((1, 3), number))
        places.add(len(array.base))
    assert array[:, 0].tolist() == list(range(1000)) and len(places) < 40
