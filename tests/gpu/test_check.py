"""`rf.check` and `python -m rawfuse` on a GPU."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.demo.main import main
from tests.gpu.helpers import normal
from tests.models import build, randomised


class MiscodedSiLU(rf.SiLU):
    cuda = "return x;"


def test_check_passes_and_changes_no_state():
    model, shape = build("group then batch")
    before = model.state_dict()
    report = rf.check(model, normal(*shape))
    assert report
    assert 0 < report.error < 1e-6
    assert not report.sample
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize(("path", "step"), [("steps", 2), ("short", 1)], indirect=["path"])
def test_check_names_the_first_step_that_differs(path, step):
    model = rf.Sequential(rf.Linear(8, 8), rf.Residual(rf.Linear(8, 8), MiscodedSiLU(), rf.Linear(8, 8)))
    report = rf.check(model, normal(5, 8))
    assert not report
    assert f"first differs in step {step} (1.0: Linear(8, 8), 1.1: MiscodedSiLU())" in str(report)


def test_check_does_not_blame_a_step_that_only_moves_values(cp):
    x = cp.asarray(normal(20, 5, 3)).transpose(0, 2, 1)
    assert "first differs in step 2" in str(rf.check(rf.Sequential(rf.Flatten(), rf.Linear(15, 4), MiscodedSiLU()), x))


def test_check_judges_an_index_by_the_value_that_it_picks():
    x = np.float32([[1, 5, 5.00001, -9]] * 3)
    assert rf.check(rf.Sequential(rf.Add(1e4), rf.ArgMax(1)), x)
    assert not rf.check(rf.Sequential(MiscodedSiLU(), rf.ArgMin(1)), np.float32([[1, -1, -9]] * 3))


@pytest.mark.parametrize(("norm", "axis"), [(rf.GroupNorm(4, 32), 0), (rf.BatchNorm(32), 1)])
def test_check_samples_a_large_input_and_says_so(cp, norm, axis):
    x = cp.asarray(normal(64, 32, 4096))
    report = rf.check(randomised(norm), x)
    assert report
    assert f"sample: {x.shape[axis] // 2} of the {x.shape[axis]} slices of the result's axis {axis}" in str(report)
    assert not rf.check(rf.Sequential(norm, MiscodedSiLU()), x)


def test_demo_shrinks_what_does_not_fit(cp, capsys):
    pool = cp.get_default_memory_pool()
    pool.set_limit(size=pool.used_bytes() + 2**30)
    try:
        assert main(["--only", "groupnorm_4d"]) == 0
    finally:
        pool.set_limit(size=0)
    printed = capsys.readouterr().out
    for part in ("shrinking the input to (56, 64, 512, 512)", "normalise", "match the reference", "plain CuPy"):
        assert part in printed
