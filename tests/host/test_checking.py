"""The parts of `rf.check` that need no GPU: the verdict, and the choice of a sample."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.checking import TOLERANCES, judge
from rawfuse.layers.sampling import choose_sample
from tests.models import build

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("y", "reference", "mismatches"),
    [
        ([1, 1.0001, NAN, INF], [1, 1, NAN, INF], 0),
        ([1, 1.0003], [1, 1], 1),
        ([NAN, 1, INF, INF], [1, NAN, -INF, 1], 4),
        ([1e-20, 0], [2e-20, 1e-20], 2),
        ([INF, 0], [1e60, 1e-60], 0),
        ([], [], 0),
        ([1e20, 0], [1e20, 1], 1),
        ([[1e7, 1e7, 1e7, 5], [1, 1, 1, 0]], [[1e7, 1e7, 1e7, 0], [1, 1, 1, 1]], 1),
    ],
)
def test_verdict(y, reference, mismatches):
    report = judge(np.array(y, np.float32), np.array(reference, np.float64), np.dtype(np.float32), 1e-4)
    assert (report.mismatches, bool(report), "MISMATCH" in str(report)) == (mismatches, not mismatches, mismatches > 0)


def test_each_dtype_has_its_own_tolerance():
    dtypes = [np.float64, np.float32, np.float16]
    verdicts = [
        [
            bool(judge(np.array([y], each), np.ones(1), np.dtype(each), TOLERANCES[np.dtype(each).name]))
            for each in dtypes
        ]
        for y in (1 + 1e-6, 1.002, 1.02)
    ]
    assert verdicts == [[False, True, True], [False, False, True], [False, False, False]]


def test_error_is_relative_over_the_finite_values():
    report = judge(np.float32([3, 4.5, NAN]), np.array([3, 4, NAN]), np.dtype(np.float32), 1e-4)
    assert report.error == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("name", "input_axis"),
    [
        ("grown minimum", 0),
        ("sequence", 0),
        ("skip round two", 0),
        ("gated odd pair", 1),
        ("running statistics", 0),
        ("odd pointwise", 0),
        ("batch of images", 1),
        ("small batch", 1),
        ("first axis", 1),
        ("two axes apart", 1),
        ("ragged rows", 0),
        ("dropout", 1),
        ("instances", 0),
        ("windows with a rest", 0),
        ("flattened means", 0),
        ("best down the middle", 0),
    ],
)
def test_a_sample_gives_slices_of_the_whole_result(name, input_axis):
    model, shape = build(name)
    x = np.random.default_rng(0).standard_normal(shape)
    sample = choose_sample(model, shape, share=0.3)
    assert sample.input_axis + len(shape) == input_axis
    assert {0, shape[input_axis] - 1} <= set(sample.indices)
    part = sample.model.reference(x.take(sample.indices, sample.input_axis))
    np.testing.assert_allclose(part, model.reference(x).take(sample.indices, sample.output_axis), atol=1e-12)


def test_a_sample_draws_both_masks_of_a_dropout_that_is_used_twice():
    dropout, x = rf.Dropout(seed=1), np.ones((100, 8))
    model = rf.Sequential(dropout, rf.Add(1), dropout)
    sample = choose_sample(model, x.shape, share=0.2)
    np.testing.assert_array_equal(sample.model.reference(x[sample.indices]), model.reference(x)[sample.indices])


def test_a_linear_before_a_batch_norm_is_sampled_by_feature():
    model, shape = build("batch moments")
    x = np.random.default_rng(0).standard_normal(shape)
    sample = choose_sample(model, shape, share=0.3)
    assert (sample.input_axis, len(sample.indices)) == (None, 78)
    np.testing.assert_allclose(sample.model.reference(x), model.reference(x)[:, sample.indices], atol=1e-12)


def test_no_sample_where_every_axis_mixes():
    assert choose_sample(rf.Sequential(rf.BatchNorm(6), rf.GroupNorm(1, 6)), (6, 6), share=0.3) is None
    assert choose_sample(rf.Residual(rf.Min(1)), (6, 6), share=0.3) is None
