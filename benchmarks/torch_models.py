"""A rawfuse model rebuilt in torch.nn. A strict load carries its state across, so our keys must be PyTorch's."""

from collections import OrderedDict

import torch
from torch import nn

import rawfuse as rf


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Bias(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(shape))

    def forward(self, x):
        return x + self.bias


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def to_torch(model, shape):
    module = _rebuild(model, shape)
    module.load_state_dict({key: torch.tensor(value) for key, value in model.state_dict().items()})
    return module


def _rebuild(layer, shape):
    match layer:
        case rf.Sequential() | rf.Residual():
            children = OrderedDict()
            for key, child in layer.children.items():
                children[key], shape = _rebuild(child, shape), child.output_shape(shape)
            return (Residual if isinstance(layer, rf.Residual) else nn.Sequential)(children)
        case rf.BatchNorm():
            kind = {4: nn.BatchNorm2d, 5: nn.BatchNorm3d}.get(len(shape), nn.BatchNorm1d)
            return kind(**layer.settings).train(layer.training)
        case rf.Bias():
            return Bias(layer.shape)
        case rf.Divide():
            return Function(lambda x: x / layer.c)
        case rf.Min():
            return Function(lambda x: x.amin(layer.axis, layer.keepdims))
    return getattr(nn, type(layer).__name__)(**layer.settings)
