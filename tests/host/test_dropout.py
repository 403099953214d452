"""Dropout's masks: repeatable, fresh on each call, and with no pattern."""

import numpy as np
import pytest

import rawfuse as rf

ONES = np.ones((1024, 1024), np.float32)


def test_a_seed_repeats_the_masks_and_the_reference_shows_the_next():
    layer, twin = rf.Dropout(seed=3), rf.Dropout(seed=3)
    first, next_one = layer(ONES), layer.reference(ONES)
    np.testing.assert_array_equal(twin(ONES), first)
    np.testing.assert_array_equal(layer(ONES), next_one)
    assert (first != next_one).any()
    assert layer.state_dict() == {}


def test_numpys_seed_serves_layers_without_their_own():
    np.random.seed(1)
    first, second = rf.Dropout(), rf.Dropout()
    np.random.seed(1)
    np.testing.assert_array_equal(rf.Dropout()(ONES), first.reference(ONES))
    assert (first(ONES) != second(ONES)).any()


@pytest.mark.parametrize("p", [0.01, 0.5, 0.9])
def test_masks_have_the_right_share_and_no_correlation(p):
    layer = rf.Dropout(p, seed=0)
    y = layer(ONES)
    np.testing.assert_allclose(np.unique(y), [0, 1 / (1 - p)], rtol=1e-6)

    def standard(y):
        return ((y.ravel() == 0) - p) / (p * (1 - p)) ** 0.5

    others = [np.ones(y.size), standard(layer(ONES)), standard(rf.Dropout(p, seed=1)(ONES))]
    others += [np.roll(standard(y), lag) for lag in (1, 2, 3, 4, 7, 32, 1024, 4096, 65536)]
    for other in others:
        assert abs(np.mean(standard(y) * other)) < 5 / 1024  # five standard errors
