"""Layers that are bound by memory, beside PyTorch and the floor."""

import numpy as np
import pytest

import rawfuse as rf
from benchmarks.drawing import CORES, Draw, draw_input, draw_layer
from benchmarks.measuring import build, check_and_time, time_call
from rawfuse.demo.timing import RestingClock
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


@pytest.mark.parametrize("contender", ["rawfuse", "torch_eager", "torch_compiled", "torch_graph"])
@pytest.mark.parametrize("workload", MEMORY, ids=lambda workload: workload.name)
def test_listed(benchmark, cp, workload, contender):
    check_and_time(benchmark, cp, workload.name, contender, *build(cp, workload))


def draw_large(seed, number):
    """A norm or a reduction, often with an activation, the shape of its input, and its view."""
    draw = Draw(seed, number)
    shape = draw.shape(DRAWN_VALUES)
    layers = [draw_layer(draw, shape, list(CORES))]
    if draw.pick(False, True):
        layers.insert(0 if layers[0].gives_indices else 1, draw.pick(rf.ReLU, rf.SiLU, rf.GELU)())
    return randomised(rf.Sequential(*layers)), shape, draw.pick("dense", "dense", "dense", "channels-last")


def time_drawn(benchmark, cp, seed, number, dtype):
    """These are too many and too large to check here. The sweep checks others like them."""
    model, shape, view = draw_large(seed, number)
    x = draw_input(cp, shape, dtype, view)
    time_call(benchmark, f"{model!r} on {shape}, {view}", "rawfuse", lambda: model(x), model, x)


@pytest.mark.parametrize("number", range(DRAWS))
def test_drawn_float32(benchmark, cp, seed, number):
    time_drawn(benchmark, cp, seed, number, np.float32)


@pytest.mark.parametrize("number", range(DRAWS))
def test_drawn_float16(benchmark, cp, seed, number):
    time_drawn(benchmark, cp, seed, number, np.float16)
