"""What runs on the host, beside the nearest that PyTorch has. The model is a transformer's feed-forward block."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.runtime.gpu import require

ROWS, WIDTH = 1024, 768
_IMPORTS = {"rawfuse": "import rawfuse as nn", "torch": "import torch; from torch import nn"}
_FIRST_RESULTS = {
    "rawfuse": f"import cupy; build(nn)(cupy.ones(({ROWS}, {WIDTH}), 'f')).get()",
    "torch": f"build(nn).cuda()(torch.ones({ROWS}, {WIDTH}, device='cuda')).cpu()",
}
sides = pytest.mark.parametrize("side", ["rawfuse", "torch"])


def build(nn):
    return nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH), nn.LayerNorm(WIDTH))


@pytest.fixture
def torch(cp):
    torch = pytest.importorskip("torch")
    torch.set_grad_enabled(False)
    return torch


@pytest.fixture
def x(cp):
    return cp.random.default_rng(0).random((ROWS, WIDTH), np.float32)


def time_task(benchmark, task, side, action, rounds=5, warmup_rounds=1):
    def to_the_end():
        action()
        require("cupy").cuda.runtime.deviceSynchronize()

    benchmark.group, benchmark.extra_info["contender"] = task, side
    benchmark.pedantic(to_the_end, rounds=rounds, warmup_rounds=warmup_rounds)


def python(*lines, **environment):
    script = "\n".join([f"WIDTH = {WIDTH}", inspect.getsource(build), *lines])
    subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)


@sides
def test_import(benchmark, torch, side):
    time_task(benchmark, "Start Python and import", side, lambda: python(_IMPORTS[side]), rounds=1, warmup_rounds=0)


@sides
def test_first_result(benchmark, torch, side):
    lines = _IMPORTS[side], _FIRST_RESULTS[side]
    time_task(benchmark, "That, then build and call once", side, lambda: python(*lines), rounds=1)


def test_first_result_ever(benchmark, cp):
    def start():
        python(_IMPORTS["rawfuse"], _FIRST_RESULTS["rawfuse"], CUPY_CACHE_IN_MEMORY="1", CUDA_CACHE_DISABLE="1")

    time_task(benchmark, "The same with nothing compiled", "rawfuse", start, rounds=1, warmup_rounds=0)


@sides
def test_build(benchmark, torch, side):
    time_task(
        benchmark,
        "Build, and draw the weights",
        side,
        lambda: build(rf if side == "rawfuse" else torch.nn).state_dict(),
    )


@sides
def test_first_call(benchmark, torch, x, side):
    """Each round has new parameters, which must go to the device."""
    models = [build(rf if side == "rawfuse" else torch.nn) for _ in range(6)]
    for model in models:
        model.state_dict()
    actions = {"rawfuse": lambda: models.pop()(x), "torch": lambda: models.pop().cuda()(torch.from_dlpack(x))}
    time_task(benchmark, "First call of a further model", side, actions[side])


@sides
def test_new_batch_size(benchmark, cp, torch, side):
    """The few that need a new kernel do not move the median."""
    rows, x = iter(np.random.default_rng(0).permutation(range(ROWS, 8 * ROWS))), cp.ones((8 * ROWS, WIDTH), np.float32)
    call, x = (build(rf), x) if side == "rawfuse" else (build(torch.nn).cuda(), torch.from_dlpack(x))
    time_task(benchmark, "Call with a new batch size, up to 8,192", side, lambda: call(x[: next(rows)]), rounds=25)


@sides
def test_reference(benchmark, torch, x, side):
    model, module, values = build(rf), build(torch.nn).double(), x.get().astype(float)
    actions = {"rawfuse": lambda: model.reference(values), "torch": lambda: module(torch.from_numpy(values))}
    time_task(benchmark, "`reference`, or float64 on the CPU", side, actions[side])


def test_check(benchmark, x):
    model = build(rf)
    time_task(benchmark, "`rf.check`", "rawfuse", lambda: rf.check(model, x), rounds=3)


@sides
def test_load(benchmark, torch, tmp_path, side):
    rf.save(build(rf), tmp_path / "rawfuse")
    torch.save(build(torch.nn), tmp_path / "torch")
    actions = {"rawfuse": rf.load, "torch": lambda path: torch.load(path, weights_only=False)}
    time_task(benchmark, "Load a whole model", side, lambda: actions[side](tmp_path / side))
