"""The headline pipelines beside the peers, in float32 and in lower precisions."""

import numpy as np
import pytest

from benchmarks.measuring import build, check_and_time
from rawfuse.demo.timing import RestingClock, seconds_per_call
from rawfuse.demo.workloads import HEADLINE

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

SUSTAINED_CALLS = 1000
PYTORCH = ["torch_eager", "torch_compiled", "torch_graph"]
PRODUCTS = HEADLINE[:4]


@pytest.mark.parametrize("contender", ["rawfuse", "rawfuse_cublas", "cupy", "jax", *PYTORCH])
@pytest.mark.parametrize("workload", HEADLINE, ids=lambda workload: workload.name)
def test_float32(benchmark, cp, workload, contender):
    if contender in ("jax", "rawfuse_cublas") and workload not in PRODUCTS:
        pytest.skip("this contender is a way to multiply")
    call = check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))
    if contender in ("rawfuse", "torch_graph"):
        benchmark.extra_info["sustained_seconds"] = seconds_per_call(call, SUSTAINED_CALLS)


@pytest.mark.parametrize("contender", ["rawfuse", "torch_compiled", "torch_graph"])
@pytest.mark.parametrize("workload", PRODUCTS, ids=lambda workload: workload.name)
def test_tf32(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, f"{workload.name}_tf32", contender, *build(cp, workload), precision="tf32")


@pytest.mark.parametrize("contender", ["rawfuse", *PYTORCH])
@pytest.mark.parametrize("workload", PRODUCTS, ids=lambda workload: workload.name)
def test_float16(benchmark, cp, workload, contender):
    model, x = build(cp, workload)
    check_and_time(benchmark, cp, f"{workload.name}_float16", contender, model, x.astype(np.float16))
