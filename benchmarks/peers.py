"""What rawfuse is compared with. Each contender turns a model and a CuPy input into a call that returns its result."""

import copy
import dataclasses
import functools
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import rawfuse as rf
from rawfuse.demo.plain import Plain, plain_cupy
from rawfuse.runtime import gpu


def with_rawfuse(model, x, precision="float32"):
    return lambda: model(x, precision=precision)


def with_rawfuse_into_out(model, x, precision="float32"):
    out = model(x, precision=precision)
    return lambda: model(x, out=out, precision=precision)


def with_rawfuse_on_a_tensor(model, x, precision="float32"):
    return with_rawfuse(model, pytest.importorskip("torch").from_dlpack(x), precision)


def with_rawfuse_from_a_file(model, x, precision="float32"):
    with tempfile.TemporaryDirectory() as folder:
        rf.save(model, path := Path(folder, "model.safetensors"))
        return with_rawfuse(rf.load(path), x, precision)


def with_rawfuse_on_cublas(model, x, precision="float32"):
    """The path that GPUs other than Hopper take."""
    model, target = copy.deepcopy(model), dataclasses.replace(gpu.device_target(x.device.id), split_product=False)
    with mock.patch.object(gpu, "device_target", return_value=target):
        model(x, precision=precision)  # fixes the plan
    return with_rawfuse(model, x, precision)


def with_cupy(model, x):
    function = plain_cupy(model)
    return lambda: function(x)


def with_jax(model, x):
    """Three bfloat16 products, the fastest peer found that is within 1e-4."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = pytest.importorskip("jax")
    matmul = functools.partial(jax.numpy.matmul, precision="BF16_BF16_F32_X3")
    function = jax.jit(lambda state, x: Plain(jax.numpy, state, matmul).apply(model, x))
    state, array = jax.device_put(model.state_dict()), jax.numpy.from_dlpack(x)
    return lambda: function(state, array)


def with_torch(model, x, precision="float32", compiled=False, graphed=False, by_dlpack=False):
    """With `by_dlpack`, each call takes the CuPy array anew."""
    torch = pytest.importorskip("torch")
    from benchmarks.torch_models import to_torch

    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
    tensor = torch.from_dlpack(x)
    module = to_torch(model, x.shape).to(tensor.device, tensor.dtype)
    if module(tensor).data_ptr() == tensor.data_ptr():  # rawfuse's result is never a view of its input
        module = lambda tensor, view=module: view(tensor).clone()  # noqa: E731
    if by_dlpack:
        return lambda: module(torch.from_dlpack(x))
    if compiled:
        torch.compiler.reset()  # or the second shape would be compiled as a dynamic one
        module = torch.compile(module)
    if not graphed:
        return lambda: module(tensor)

    module(tensor)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = module(tensor)

    def replay(module=module):  # the graph needs the module's memory
        graph.replay()
        return result

    return replay


CONTENDERS = {
    "rawfuse": with_rawfuse,
    "rawfuse_out": with_rawfuse_into_out,
    "rawfuse_dlpack": with_rawfuse_on_a_tensor,
    "rawfuse_loaded": with_rawfuse_from_a_file,
    "rawfuse_cublas": with_rawfuse_on_cublas,
    "cupy": with_cupy,
    "jax": with_jax,
    "torch_eager": with_torch,
    "torch_dlpack": functools.partial(with_torch, by_dlpack=True),
    "torch_compiled": functools.partial(with_torch, compiled=True),
    "torch_graph": functools.partial(with_torch, compiled=True, graphed=True),
}
