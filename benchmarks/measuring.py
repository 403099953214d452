"""Each result is checked against the reference before it is timed."""

import numpy as np

from benchmarks.peers import CONTENDERS
from rawfuse.checking import compare
from rawfuse.demo.timing import ROUNDS, calls_per_burst


def build(cp, workload):
    np.random.seed(0)
    return workload.build(), cp.random.default_rng(0).random(workload.shape, np.float32)


def check_and_time(benchmark, cp, group, contender, model, x):
    call = CONTENDERS[contender](model, x)
    report = compare(model, x, cp.from_dlpack(call()))
    assert report, report

    benchmark.group = group
    benchmark.extra_info["error"] = report.error
    benchmark.pedantic(call, iterations=calls_per_burst(call), rounds=ROUNDS)
    return call
