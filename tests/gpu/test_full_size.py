"""The headline pipelines at full size, and arrays past 32-bit indices."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.checking import compare
from rawfuse.demo.workloads import HEADLINE
from tests.models import randomised


@pytest.mark.parametrize("workload", HEADLINE, ids=lambda workload: workload.name)
def test_headline(cp, needs_memory, workload):
    needs_memory(20)
    report = rf.check(workload.build(), cp.random.default_rng(0).random(workload.shape, np.float32))
    assert report, report
    assert report.error < 5e-7


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [rf.Bias((8, 1)), rf.SiLU()],
        lambda: [rf.GroupNorm(2, 8)],
        lambda: [rf.Min(1)],
        lambda: [rf.ArgMax(2)],
        lambda: [rf.Softmax(1)],
        lambda: [rf.MaxPool1d(2)],
        lambda: [rf.Linear(1024, 1024), rf.Mish()],
    ],
)
def test_more_than_2_to_the_32_values(cp, needs_memory, layers):
    needs_memory(70)
    model, x = randomised(rf.Sequential(*layers())), cp.empty((2**19 + 3, 8, 1024), np.float32)
    x[:] = 0
    x[-8:] = cp.random.default_rng(0).random((8, 8, 1024), np.float32)
    # A product of few rows adds in another order.
    tolerance = 1e-6 if isinstance(model.children["0"], rf.Linear) else 0
    cp.testing.assert_allclose(model(x)[-8:], model(x[-8:].copy()), rtol=tolerance, atol=tolerance)


def test_a_network_past_32_bit_indices(cp, needs_memory):
    needs_memory(40)
    model, x = rf.Sequential(rf.Linear(32, 32), rf.LayerNorm(32), rf.Linear(32, 33)), cp.zeros((2**27 + 5, 32), "f")
    x[-99:] = cp.random.default_rng(0).random((99, 32), np.float32)
    np.testing.assert_allclose(model(x)[-200:].get(), model.reference(x[-200:]), rtol=1e-5, atol=1e-5)


def test_a_result_past_32_bit_indices_from_an_input_within_them(cp, needs_memory):
    needs_memory(20)
    model, x = rf.Linear(1024, 8192), cp.random.default_rng(0).random((270_000, 1024), np.float32)
    for scale in (1, -3):  # the second call finds the first one's scratch
        x *= scale
        report = compare(model, x, model(x))
        assert report, report


def test_a_product_of_more_than_2_to_the_31_rows(cp, needs_memory):
    needs_memory(70)
    x = cp.zeros((2**31 + 5, 2), np.float16)
    x[-99:] = cp.random.default_rng(0).random((99, 2), np.float32)
    for model in (rf.Linear(2, 3), rf.Sequential(rf.Linear(2, 1), rf.Max(0))):
        np.testing.assert_allclose(model(x)[-200:].get(), model.reference(x[-200:]), atol=2e-3)


def test_one_group_of_more_than_2_to_the_32_values(cp, needs_memory):
    needs_memory(70)
    x = cp.zeros(2**32 + 5, np.float16)
    x[-3] = 30
    assert rf.ArgMax(0)(x) == 2**32 + 2
    np.testing.assert_allclose(rf.Softmax(0)(x)[-3:].get(), [1 / (1 + len(x) / np.exp(30)), 0, 0], atol=1e-3)
