"""What rawfuse is compared with. Each contender turns a model and a CuPy input into a call that returns its result."""

import dataclasses
from unittest import mock

import pytest

from rawfuse.demo.plain_cupy import plain_cupy
from rawfuse.runtime import gpu


def with_rawfuse(model, x):
    return lambda: model(x)


def with_rawfuse_on_cublas(model, x):
    """The path that GPUs other than Hopper take. The first call fixes the plan."""
    target = dataclasses.replace(gpu.device_target(x.device.id), split_product=False)
    with mock.patch.object(gpu, "device_target", return_value=target):
        model(x)
    return lambda: model(x)


def with_cupy(model, x):
    function = plain_cupy(model)
    return lambda: function(x)


def with_torch(model, x, compiled=False, graphed=False):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_models import to_torch

    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    module, tensor = to_torch(model, x.shape).cuda(), torch.from_dlpack(x)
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
    "rawfuse_cublas": with_rawfuse_on_cublas,
    "cupy": with_cupy,
    "torch_eager": with_torch,
    "torch_compiled": lambda model, x: with_torch(model, x, compiled=True),
    "torch_graph": lambda model, x: with_torch(model, x, compiled=True, graphed=True),
}
