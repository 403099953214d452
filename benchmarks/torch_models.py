"""A rawfuse model rebuilt in torch.nn. A strict load carries its state across, so our keys must be PyTorch's."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn

import rawfuse as rf
from rawfuse.layers.reductions import Reduction


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Gated(nn.ModuleDict):
    def forward(self, x):
        first, second = self.values()
        return first(x) * second(x)


class Bias(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, x):
        return x + self.bias


class Scale(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x):
        return x * self.weight


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def to_torch(model, shape):
    with torch.device("meta"):  # nothing is drawn only to be replaced
        module = _rebuild(model, shape)
    module.load_state_dict({key: _tensor(value) for key, value in model.state_dict().items()}, assign=True)
    return module


def _tensor(array):
    return torch.tensor(array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def _rebuild(layer, shape):
    name = type(layer).__name__
    match layer:
        case rf.Sequential() | rf.Residual():
            children = OrderedDict()
            for key, child in layer.children.items():
                children[key], shape = _rebuild(child, shape), child.output_shape(shape)
            return (Residual if isinstance(layer, rf.Residual) else nn.Sequential)(children)
        case rf.Gated():
            return Gated({key: _rebuild(child, shape) for key, child in layer.children.items()})
        case rf.BatchNorm() | rf.InstanceNorm():
            return getattr(nn, f"{name}{max(len(shape) - 2, 1)}d")(**layer.settings).train(layer.training)
        case rf.Bias() | rf.Scale():
            return (Bias if name == "Bias" else Scale)(layer.shape)
        case rf.Add() | rf.Subtract() | rf.Multiply() | rf.Divide() | rf.Clamp():
            return _calling(getattr(torch, name.lower()), *layer.settings.values())
        case rf.Softmax() | rf.LogSoftmax():
            return getattr(nn, name)(layer.axis)
        case Reduction():
            function = getattr(torch, {"Min": "amin", "Max": "amax"}.get(name, name.lower()))
            return _calling(function, layer.axis if layer.gives_indices else layer.axes(shape), layer.keepdims)
        case rf.MaxPool1d() | rf.AvgPool1d() if len(shape) > 3:
            return getattr(nn, name.replace("1", str(len(shape) - 2)))((*[1] * (len(shape) - 3), layer.kernel_size))
        case rf.Dropout():
            return nn.Dropout(layer.p).train(layer.training)
        case rf.Pointwise():
            return _calling(_replay, layer.as_data()["operations"])
    return getattr(nn, name)(**layer.settings)


def _replay(x, operations):
    values = [x]
    for name, *operands in operations:
        values.append(getattr(torch, name)(*(values[each] if isinstance(each, int) else each for each in operands)))
    return values[-1]


def _calling(function, *arguments):
    return Function(lambda x: function(x, *arguments))
