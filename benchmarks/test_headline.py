"""The headline pipelines beside their peers. Each result is checked against the reference before it is timed."""

import numpy as np
import pytest

from benchmarks.peers import CONTENDERS
from rawfuse.checking import compare
from rawfuse.demo.timing import ROUNDS, RestingClock, calls_per_burst, seconds_per_call
from rawfuse.demo.workloads import HEADLINE

SUSTAINED_CALLS = 1000


@pytest.mark.benchmark(timer=RestingClock().read)
@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("workload", HEADLINE, ids=lambda workload: workload.name)
def test_headline(benchmark, cp, workload, contender):
    np.random.seed(0)
    model, x = workload.build(), cp.random.default_rng(0).random(workload.shape, np.float32)
    call = CONTENDERS[contender](model, x)
    report = compare(model, x, cp.from_dlpack(call()))
    assert report, report

    benchmark.group = workload.name
    benchmark.extra_info["error"] = report.error
    benchmark.pedantic(call, iterations=calls_per_burst(call), rounds=ROUNDS)
    if contender in ("rawfuse", "torch_graph"):
        benchmark.extra_info["sustained_seconds"] = seconds_per_call(call, SUSTAINED_CALLS)
