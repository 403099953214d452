"""Runs each headline pipeline and prints its plan, its error and its time."""

import argparse
import textwrap

import numpy as np

from rawfuse.checking import check
from rawfuse.demo.plain import plain_cupy
from rawfuse.demo.timing import median_seconds, seconds_per_call
from rawfuse.demo.workloads import HEADLINE, Workload
from rawfuse.layers import Layer
from rawfuse.layers.arrays import Shape
from rawfuse.runtime import gpu


def main(arguments: list[str] | None = None) -> int:
    """The exit status is 1 if a pipeline differs from its reference or cannot run."""
    names = [workload.name for workload in HEADLINE]
    parser = argparse.ArgumentParser(prog="python -m rawfuse", description=__doc__)
    parser.add_argument("--only", choices=names, action="append", help="run this pipeline alone; may be repeated")
    chosen = parser.parse_args(arguments).only or names

    try:
        device = gpu.current_device()
        gpu.device_target(device)
    except gpu.NoGpuError as error:
        print(f"No GPU: {error}.\nRunning each pipeline small on NumPy, with the plan that an H100 would get.")
        run = _run_on_host
    else:
        print(f"Running on {gpu.require('cupy').cuda.runtime.getDeviceProperties(device)['name'].decode()}.")
        run = _run_on_gpu

    passed = True
    for workload in HEADLINE:
        if workload.name in chosen:
            model = workload.build()
            print(f"\n{workload.name}: {model!r}", flush=True)
            passed &= run(workload, model)
    return 0 if passed else 1


def _say(text: object) -> None:
    print(textwrap.indent(str(text), "  "), flush=True)


def _run_on_host(workload: Workload, model: Layer) -> bool:
    _say(model.explain(workload.shape, arch="sm_90a"))
    _, channels, *rest = workload.shape
    x = np.random.default_rng(0).random((8, channels, *(min(size, 32) for size in rest)), np.float32)
    y = model(x)
    _say(f"on NumPy: {x.shape} -> {y.shape}, mean {y.mean():.4f}, standard deviation {y.std():.4f}")
    return True


def _run_on_gpu(workload: Workload, model: Layer) -> bool:
    batch, *rest = workload.shape
    while batch >= 2:
        try:
            return _measure(model, (batch, *rest))
        except MemoryError:
            batch //= 2
            _say(f"too large for the free memory; shrinking the input to {(batch, *rest)}")
    _say("not run: even the smallest input does not fit")
    return False


def _measure(model: Layer, shape: Shape) -> bool:
    cp = gpu.require("cupy")
    cp.get_default_memory_pool().free_all_blocks()
    x = cp.random.default_rng(0).random(shape, np.float32)
    plain = plain_cupy(model)
    plain_seconds = median_seconds(lambda: plain(x))  # first, since it needs the most memory
    first_seconds = seconds_per_call(lambda: model(x), calls=1)
    seconds = median_seconds(lambda: model(x))
    report = check(model, x)
    _say(model.explain(x))
    _say(report)
    _say(f"first call {first_seconds:.3f} s, with planning, copying the parameters, and compiling unless cached")
    _say(f"rawfuse {seconds * 1e3:.3f} ms, plain CuPy {plain_seconds * 1e3:.3f} ms: {plain_seconds / seconds:.1f}x")
    return bool(report)
