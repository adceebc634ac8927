"""Following readings, on simulated ones."""

import numpy as np
import orjson
import pytest

from streamnb.pipeline.past.history_kernel import STATE, advance
from streamnb.schema.history_fields import LONG, SHORT, STEP
from tests.support.history import followed


def noise(count=300, seed=0):
    return np.random.default_rng(seed).normal(50, 1, count)


def test_it_gives_the_distances_from_two_means_and_from_the_last_reading():
    readings = noise()
    out = followed(readings)[:, 0]
    assert np.isnan(out[0]).all()
    assert out[1:, STEP] == pytest.approx(np.diff(readings), rel=5e-3)
    for aspect, half_life in (SHORT, 4), (LONG, 30):
        mean, expected = 0, []
        for count, x in enumerate(readings, 1):
            mean += (x - mean) * max(1 - 2 ** (-1 / half_life), 1 / count)
            expected.append(x - mean)
        assert out[1:, aspect] == pytest.approx(expected[1:], rel=5e-3, abs=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e12])
def test_results_are_short_and_survive_json(scale):
    values = followed(noise() * scale)[1:].ravel().tolist()
    assert orjson.loads(orjson.dumps(values)) == values
    assert values == [float(f"{value:.3g}") for value in values]


@pytest.mark.parametrize("code", [-9999, 1e30])
@pytest.mark.parametrize(("start", "length"), [(0, 1), (0, 20), (1, 1), (2, 1), (3, 1), (100, 1), (100, 2), (100, 40)])
def test_a_fault_code_is_soon_forgotten(code, start, length):
    readings = noise()
    readings[start : start + length] = code
    assert np.abs(followed(readings)[start + length + 5 :]).max() < 6


def test_a_lone_wild_reading_has_no_past_and_leaves_the_means_alone():
    wild, missing = noise(), noise()
    wild[100], missing[100] = -9999, np.nan
    np.testing.assert_array_equal(followed(wild), followed(missing))
    assert np.isnan(followed(wild)[100]).all()


def test_a_jump_to_a_new_level_is_followed():
    distances = followed(noise(600) + 1000 * (np.arange(600) >= 100))[:, 0, LONG]
    assert distances[101:120].min() > 10
    assert np.abs(distances[400:]).max() < 5


def test_a_valve_that_rests_between_openings_has_a_past():
    distances = followed(np.arange(2000) % 500 == 499)[:, 0, SHORT]
    assert distances[1500] < -0.1
    assert distances[1900] == 0


def test_groups_are_apart_and_neither_peeks_nor_batches_matter():
    rng = np.random.default_rng(0)
    groups, keeps = rng.integers(-1, 3, 400), rng.random(400) < 0.7
    readings = rng.normal(100 * groups[:, None], 1, (400, 2))
    state, out = np.full((3, 2, STATE), np.nan), np.zeros((400, 2, 3))
    for rows in (slice(start, start + 7) for start in range(0, 400, 7)):
        advance(state, groups[rows], readings[rows], keeps[rows], out[rows])
    assert np.isnan(out[groups < 0]).all()
    for row in np.flatnonzero(groups >= 0):
        earlier = np.flatnonzero((groups[:row] == groups[row]) & keeps[:row])
        np.testing.assert_array_equal(out[row], followed(readings[[*earlier, row]])[-1])
