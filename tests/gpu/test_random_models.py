"""Any model on any input, output by output. `--models` and `--first-seed` choose how many and which."""

import copy

import pytest

from tests.gpu.helpers import run, take_path
from tests.judging import mismatches
from tests.random_models import for_random_cases

MODELS_A_SEED = 50


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--models")
    metafunc.parametrize("seed", range(first, first + -(-count // MODELS_A_SEED)))


def assert_right(cp, case):
    model, x, on_device = copy.deepcopy(case.model), case.input(), case.input(cp)
    with pytest.MonkeyPatch.context() as monkeypatch:
        take_path(monkeypatch, case.path)
        y = run(model, on_device, case.precision)
    assert (y.shape, y.dtype) == (model.output_shape(x.shape), model.output_dtype(x.dtype))
    wrong = mismatches(case.model, x, y, model, case.precision)
    assert not wrong, wrong
    assert on_device.get().tobytes() == x.tobytes()


def test_random_models(cp, seed):
    # Each step of shrinking would compile.
    for_random_cases(lambda case: assert_right(cp, case), MODELS_A_SEED, seed, shrink=False)
