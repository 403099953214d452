"""Layers that are bound by memory, beside PyTorch and the floor.

The floor is the time to move the input, the result and the parameters once, at the rate of a copy on this card.
"""

import math

import numpy as np
import pytest

import rawfuse as rf
from benchmarks.drawing import draw_core, draw_shape
from benchmarks.measuring import build, check_and_time
from rawfuse.demo.timing import RestingClock, median_seconds
from rawfuse.demo.workloads import Workload
from tests.models import randomised

pytestmark = pytest.mark.benchmark(timer=RestingClock().read)

MEMORY = (
    Workload("batchnorm_4d", (64, 64, 512, 512), lambda: [rf.BatchNorm(64)]),
    Workload("instancenorm_4d", (112, 64, 512, 512), lambda: [rf.InstanceNorm(64)]),
    Workload("layernorm_huge", (16, 64, 256, 256), lambda: [rf.LayerNorm((64, 256, 256))]),
    Workload("softmax_long", (4096, 393216), lambda: [rf.Softmax(1)]),
    Workload("min_middle", (128, 4096, 4095), lambda: [rf.Min(1)]),
    Workload("argmin_middle", (128, 4096, 4095), lambda: [rf.ArgMin(1)]),
    Workload("unet_groupnorm", (16, 320, 64, 64), lambda: [rf.GroupNorm(32, 320), rf.SiLU()]),
    Workload("layernorm_rows", (131072, 768), lambda: [rf.LayerNorm(768)]),
    Workload("groupnorm_rows", (65536, 2048), lambda: [rf.GroupNorm(128, 2048), rf.Mish()]),
    Workload("activations", (32768, 4099), lambda: [rf.Bias(4099), rf.Hardtanh(), rf.Mish(), rf.GELU()]),
    Workload("one_row", (1, 16384), lambda: [rf.Linear(16384, 16384), rf.GELU()]),
    Workload("sixteen_rows", (16, 8192), lambda: [rf.Linear(8192, 8192), rf.Swish()]),
)
DRAWS = 60
DRAWN_VALUES = 200_000_000


@pytest.fixture(scope="session")
def copy_rate(cupy):
    """In bytes a second, read and written."""
    source, target = cupy.random.default_rng(0).random((2, 2**29), np.float32)
    return 2 * source.nbytes / median_seconds(lambda: np.copyto(target, source))


def floor_bytes(model, x):
    result = math.prod(model.output_shape(x.shape)) * model.output_dtype(x.dtype).itemsize
    return x.nbytes + result + sum(value.nbytes for value in model.state_dict().values())


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager", "torch_compiled", "torch_graph"])
@pytest.mark.parametrize("workload", MEMORY, ids=lambda workload: workload.name)
def test_listed(benchmark, cp, copy_rate, workload, contender):
    model, x = build(cp, workload)
    benchmark.extra_info["floor_seconds"] = floor_bytes(model, x) / copy_rate
    check_and_time(benchmark, cp, workload.name, contender, model, x)


def draw_large(seed):
    """A norm or a reduction, often with an activation, the shape of its input, and whether that is channels-last."""
    generator = np.random.default_rng(seed)
    shape = draw_shape(generator, DRAWN_VALUES)
    layers = [draw_core(generator, shape)]
    if generator.random() < 0.5:
        activation = [rf.ReLU(), rf.SiLU(), rf.GELU()][generator.integers(3)]
        layers.insert(0 if layers[0].gives_indices else 1, activation)
    return randomised(rf.Sequential(*layers)), shape, len(shape) > 2 and generator.random() < 0.25


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("number", range(DRAWS))
def test_drawn(benchmark, cp, copy_rate, request, number, dtype):
    """These are too many and too large to check here. tests/gpu/test_random_models.py checks smaller draws."""
    model, shape, channels_last = draw_large([request.config.getoption("--seed"), number])
    order = (0, *range(2, len(shape)), 1) if channels_last else tuple(range(len(shape)))
    x = cp.random.default_rng(0).random([shape[axis] for axis in order], np.float32).astype(dtype)
    x = x.transpose(np.argsort(order).tolist())
    model(x)
    benchmark.group = f"drawn_{dtype}"
    benchmark.extra_info |= {"floor_seconds": floor_bytes(model, x) / copy_rate, "plan": model.explain(x)}
    benchmark.extra_info["channels_last"] = channels_last
    benchmark.pedantic(lambda: model(x), iterations=20, rounds=3)
