"""The headline pipelines and other products, beside the peers."""

import numpy as np
import pytest

from benchmarks.measuring import build, check_and_time
from benchmarks.peers import CONTENDERS
from rawfuse import GroupNorm, Hardtanh, Linear, Mish, Residual, SiLU
from rawfuse.demo.timing import RestingClock, seconds_per_call
from rawfuse.demo.workloads import HEADLINE, Workload

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

SUSTAINED_CALLS = 1000

OTHERS = (
    Workload("ragged", (3001, 1537), lambda: [Linear(1537, 2010), Mish(), GroupNorm(67, 2010)]),
    Workload("wide_groups", (1024, 8192), lambda: [Linear(8192, 8192), GroupNorm(16, 8192), Hardtanh(-2.0, 2.0)]),
    Workload("residual_block", (32, 512, 768), lambda: [Residual(Linear(768, 3072), Mish(), Linear(3072, 768))]),
    Workload("shallow", (100_000, 256), lambda: [Linear(256, 256), SiLU()]),
    Workload("deep", (64, 100_000), lambda: [Linear(100_000, 64)]),
    Workload("narrow_head", (100_000, 512), lambda: [Linear(512, 10)]),
    Workload("small", (256, 256), lambda: [Linear(256, 256), GroupNorm(8, 256), SiLU()]),
)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("workload", HEADLINE, ids=lambda workload: workload.name)
def test_headline(benchmark, cp, workload, contender):
    call = check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))
    if contender in ("rawfuse", "torch_graph"):
        benchmark.extra_info["sustained_seconds"] = seconds_per_call(call, SUSTAINED_CALLS)


@pytest.mark.parametrize("contender", ["rawfuse", "cupy", "torch_eager"])
@pytest.mark.parametrize("workload", OTHERS, ids=lambda workload: workload.name)
def test_other(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))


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
