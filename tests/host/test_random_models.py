"""Any model plans for any GPU, and the judge of random models can tell right from wrong."""

import copy
import math

import numpy as np
import pytest
from hypothesis import assume

import rawfuse as rf
from rawfuse.kernels import assemble
from rawfuse.plan import typical_target
from tests.judging import mismatches
from tests.models import build
from tests.random_models import for_random_cases


@pytest.mark.parametrize(("seed", "arch"), list(enumerate(["sm_90a", "sm_90a", "sm_86", "sm_100"])))
def test_any_model_plans_within_the_gpus_limits(seed, arch):
    def plans(case):
        planned = case.plan(typical_target(arch))
        assert planned.output.shape == case.model.output_shape(case.shape)
        for kernel in planned.kernels:
            assert 0 < kernel.blocks < 2**31
            assert 0 < kernel.threads <= 1024
            assert kernel.shared_bytes < planned.target.shared_bytes_per_sm
            assert len(assemble(kernel).arguments.template) < 2**15

    for_random_cases(plans, 150, seed)


def test_on_the_host_any_view_gives_what_the_reference_does():
    def matches(case):
        assume(math.prod(case.shape) < 50_000)
        model, x = copy.deepcopy(case.model), case.input()
        assert not mismatches(case.model, x.copy(), model(x), model)

    for_random_cases(matches, 100, 0)


def layer_by_layer(model, x):
    """Rounds after each, as the least fused kernels would."""
    for layer in model.children.values():
        x = layer(x)
    return x


def test_the_judge_allows_rounding_between_layers():
    def allows(case):
        assume(math.prod(case.shape) < 50_000)
        model, x = copy.deepcopy(case.model), case.input()
        assert not mismatches(case.model, x, layer_by_layer(model, x), model)

    for_random_cases(allows, 100, 1)


@pytest.mark.parametrize("name", ["groups of 7", "skip round two", "batch moments", "softmax in a tile", "gated norms"])
@pytest.mark.parametrize("mistake", [1e-3, np.nan, np.inf])
def test_the_judge_finds_one_wrong_output(name, mistake):
    model, shape = build(name)
    after, x = copy.deepcopy(model), np.random.default_rng(0).standard_normal(shape, np.float32)
    y = after(x)
    y[-1, -1] += mistake
    (found,) = mismatches(model, x, y, after)
    assert found.startswith(f"1 of {y.size} values of the result are wrong")


def test_the_judge_finds_a_lost_nan_a_wrong_index_and_statistics_that_stood_still():
    x = np.float32([[1, 2, 2], [np.nan, 0, 1]])
    assert mismatches(rf.ReLU(), x, np.nan_to_num(x), rf.ReLU())
    for indices, right in [([1, 0], True), ([0, 0], False), ([1, 2], False), ([4, 0], False)]:
        assert (not mismatches(rf.ArgMax(1), x, np.array(indices), rf.ArgMax(1))) == right
    assert len(mismatches(rf.BatchNorm(3), x, rf.BatchNorm(3)(x), rf.BatchNorm(3))) == 3
