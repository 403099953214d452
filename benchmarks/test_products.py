"""Other chains and shapes of Linear, and the repairs of the split product."""

import numpy as np
import pytest

from benchmarks.chains import CHAINS
from benchmarks.measuring import build, check_and_time
from rawfuse import Linear
from rawfuse.demo.timing import RestingClock

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

DRAWS = 40


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager", "torch_graph"])
@pytest.mark.parametrize("workload", CHAINS, ids=lambda workload: workload.name)
def test_chain(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager"])
@pytest.mark.parametrize("draw", range(DRAWS))
def test_drawn_shape(benchmark, cp, request, draw, contender):
    """Each size is log-uniform from 64 to 32,768."""
    generator = np.random.default_rng([request.config.getoption("--seed"), draw])
    rows, cols, depth = (round(2**power) for power in generator.uniform(6, 15, 3))
    np.random.seed(0)
    x = cp.random.default_rng(0).standard_normal((rows, depth), np.float32)
    check_and_time(benchmark, cp, f"drawn_{rows}x{cols}x{depth}", contender, Linear(depth, cols), x)


@pytest.mark.parametrize("contender", ["rawfuse", "rawfuse_cublas"])
@pytest.mark.parametrize("share", [0, 0.001, 0.999])
@pytest.mark.parametrize("width", [4096, 4095])
def test_repairs(benchmark, cp, width, share, contender):
    """Through an identity, each tiny input is an output that needs repair."""
    model, generator = Linear(width, width, bias=False), cp.random.default_rng(0)
    model.weight = np.eye(width, dtype=np.float32)
    x = generator.random((4096, width), np.float32) + 1
    x[generator.random(x.shape) < share] *= 1e-9
    check_and_time(benchmark, cp, f"repairs_{width}_{share}", contender, model, x)


@pytest.mark.parametrize("kind", ["ordinary", "timestamp", "decayed", "scaled features"])
def test_awkward_weights(benchmark, cp, kind):
    """None of these may need many repairs."""
    generator, model = np.random.default_rng(0), Linear(4096, 4096)
    x, weight = generator.standard_normal((4096, 4096), np.float32), model.weight.copy()
    if kind == "timestamp":
        x[:, 7], weight[:, 7] = 1.7e18, 0
    elif kind == "decayed":
        weight[generator.random(weight.shape) < 0.9] *= 1e-14
    elif kind == "scaled features":
        scales = np.float32(10 ** generator.uniform(-12, 12, 4096))
        x, weight = x * scales, weight / scales
    model.weight = weight
    check_and_time(benchmark, cp, "awkward_weights", "rawfuse", model, cp.asarray(x))
