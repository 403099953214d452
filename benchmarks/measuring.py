"""Times a call, and records with it what benchmarks/report.py needs."""

import copy
import functools

import numpy as np

from benchmarks.floors import floor_seconds
from benchmarks.peers import CONTENDERS
from rawfuse.checking import TOLERANCES, compare
from rawfuse.demo.timing import ROUNDS, calls_per_burst


@functools.lru_cache(maxsize=1)  # large weights take seconds to draw
def _model(workload):
    np.random.seed(0)
    return workload.build()


def build(cp, workload):
    return copy.deepcopy(_model(workload)), cp.random.default_rng(0).random(workload.shape, np.float32)


def time_call(benchmark, case, contender, call, model, x, precision="float32"):
    benchmark.group = case
    benchmark.extra_info |= {"contender": contender, "shape": x.shape}
    if contender.startswith("rawfuse"):
        benchmark.extra_info["floor_seconds"] = floor_seconds(model, x, precision)
    benchmark.pedantic(call, iterations=calls_per_burst(call), rounds=ROUNDS)


def check_and_time(benchmark, cp, case, contender, model, x, **options):
    """The result is first compared with the reference."""
    call = CONTENDERS[contender](model, x, **options)
    report = compare(model, x, cp.from_dlpack(call()), **options)
    precision = options.get("precision", x.dtype.name)
    if contender == "jax" or (contender.startswith("torch") and precision != "float32"):
        assert report.error < TOLERANCES[precision], report  # these may round too often to match in every output
    else:
        assert report, report

    benchmark.extra_info["error"] = report.error
    time_call(benchmark, case, contender, call, model, x, **options)
    return call
