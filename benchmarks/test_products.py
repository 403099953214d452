"""Other chains and shapes of Linear, and the repairs of the split product."""

import numpy as np
import pytest

from benchmarks.chains import CHAINS
from benchmarks.drawing import Draw
from benchmarks.measuring import build, check_and_time
from rawfuse import Linear
from rawfuse.demo.timing import RestingClock

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

DRAWS = 40
TIMESTAMP, DECAYED, SCALED = "A timestamp under dead weights", "Weights decayed to 1e-14", "Features scaled by 1e±12"


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager", "torch_graph"])
@pytest.mark.parametrize("workload", CHAINS, ids=lambda workload: workload.name)
def test_chain(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))


def draw_sizes(seed, number):
    draw = Draw(seed, number)
    return [draw.size(64, 32_768) for _ in range(3)]


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager"])
@pytest.mark.parametrize("draw", range(DRAWS))
def test_drawn_shape(benchmark, cp, seed, draw, contender):
    rows, cols, depth = draw_sizes(seed, draw)
    np.random.seed(0)
    x = cp.random.default_rng(0).standard_normal((rows, depth), np.float32)
    check_and_time(benchmark, cp, f"Linear({depth}, {cols}) on {rows} rows", contender, Linear(depth, cols), x)


@pytest.mark.parametrize("contender", ["rawfuse", "rawfuse_cublas"])
@pytest.mark.parametrize("share", [0, 0.001, 0.999])
@pytest.mark.parametrize("width", [4096, 4095])
def test_repairs(benchmark, cp, width, share, contender):
    """Through an identity, each tiny input is an output that needs repair."""
    model, generator = Linear(width, width, bias=False), cp.random.default_rng(0)
    model.weight = np.eye(width, dtype=np.float32)
    x = generator.random((4096, width), np.float32) + 1
    x[generator.random(x.shape) < share] *= 1e-9
    check_and_time(benchmark, cp, f"Identity of {width}, {share:.1%} repaired", contender, model, x)


@pytest.mark.parametrize("kind", ["Ordinary weights", TIMESTAMP, DECAYED, SCALED])
def test_awkward_weights(benchmark, cp, kind):
    """None of these may need many repairs."""
    generator, model = np.random.default_rng(0), Linear(4096, 4096)
    x, weight = generator.standard_normal((4096, 4096), np.float32), model.weight.copy()
    if kind == TIMESTAMP:
        x[:, 7], weight[:, 7] = 1.7e18, 0
    elif kind == DECAYED:
        weight[generator.random(weight.shape) < 0.9] *= 1e-14
    elif kind == SCALED:
        scales = np.float32(10 ** generator.uniform(-12, 12, 4096))
        x, weight = x * scales, weight / scales
    model.weight = weight
    check_and_time(benchmark, cp, kind, "rawfuse", model, cp.asarray(x))
