"""Models and inputs drawn afresh for each `--seed`, through each way in, beside PyTorch's eager call."""

import copy

import pytest

import rawfuse as rf
from benchmarks.measuring import time_call
from benchmarks.peers import CONTENDERS
from benchmarks.sweep import CASES, WAYS, draw_case
from rawfuse.checking import TOLERANCES
from rawfuse.demo.timing import RestingClock

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)


def assert_no_worse_than_pytorch(case, x, y):
    """Many cases are too large for the NumPy reference, and some ill-conditioned, so PyTorch's float64 stands in."""
    torch = pytest.importorskip("torch")
    theirs, exact = (CONTENDERS["torch_eager"](case.model, each, case.precision)() for each in (x, x.astype(float)))

    def error(result):
        if case.model.gives_indices:
            return (result != exact).double().mean().item()
        return ((result - exact).norm() / exact.norm().clamp(1e-3 * exact.numel() ** 0.5)).item()

    tolerance = TOLERANCES["tf32" if case.precision == "tf32" else case.dtype.name]
    if any(isinstance(layer, rf.Hardsigmoid | rf.Hardswish) for _, layer in case.model.walk()):
        tolerance = max(tolerance, TOLERANCES["float32"])  # PyTorch's kernels take 1/6 in float32
    assert error(torch.from_dlpack(y)) <= 2 * error(theirs) + tolerance


@pytest.mark.parametrize("side", ["rawfuse", "torch"])
@pytest.mark.parametrize("number", range(CASES))
def test_sweep(benchmark, cp, seed, number, side):
    case = draw_case(seed, number)
    x, contender = case.input(cp), WAYS[case.way][side == "torch"]
    call = CONTENDERS[contender](copy.deepcopy(case.model), x, case.precision)
    drops = any(isinstance(layer, rf.Dropout) and layer.drops for _, layer in case.model.walk())
    if side == "rawfuse" and not drops:  # the masks are not PyTorch's
        assert_no_worse_than_pytorch(case, x, call())
    benchmark.extra_info["way"] = case.way
    time_call(benchmark, str(case), contender, call, case.model, x, case.precision)
