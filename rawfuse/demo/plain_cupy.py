"""A model as one would write it in CuPy alone, an array operation at a time, to compare with."""

from collections.abc import Callable
from functools import reduce
from typing import TypeAlias

from rawfuse import layers
from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.norms import ChannelNorm
from rawfuse.runtime.gpu import require

Function: TypeAlias = Callable[[DeviceArray], DeviceArray]


def plain_cupy(layer: layers.Layer) -> Function:
    """Takes the layer's present parameters and mode, and updates no running statistics."""
    cp = require("cupy")
    held = {name: cp.asarray(parameter.numpy()) for name, parameter in layer.held.items()}
    inner = [plain_cupy(child) for child in layer.children.values()]
    match layer:
        case layers.Sequential():
            return lambda x: reduce(lambda y, function: function(y), inner, x)
        case layers.Residual():
            return lambda x: x + reduce(lambda y, function: function(y), inner, x)
        case layers.Linear():
            return lambda x: x @ held["weight"].T + held["bias"] if "bias" in held else x @ held["weight"].T
        case layers.GroupNorm() | layers.BatchNorm():
            return lambda x: _normalise(layer, held, x)
        case layers.Bias():
            return lambda x: x + held["bias"]
        case layers.Divide():
            return lambda x: x / layer.c
        case layers.SiLU():
            return lambda x: x / (1 + cp.exp(-x))
        case layers.Mish():
            return lambda x: x * cp.tanh(cp.log1p(cp.exp(x)))
        case layers.Hardtanh():
            return lambda x: cp.clip(x, layer.min_val, layer.max_val)
        case layers.Min():
            return lambda x: x.min(layer.axis, keepdims=layer.keepdims)
    raise TypeError(f"{layer!r} has no plain CuPy form")


def _normalise(layer: ChannelNorm, held: dict[str, DeviceArray], x: DeviceArray) -> DeviceArray:
    def per_channel(name: str) -> DeviceArray:
        return held[name].reshape(-1, *[1] * (x.ndim - 2))

    if isinstance(layer, layers.BatchNorm) and not layer.measures:
        y = (x - per_channel("running_mean")) / (per_channel("running_var") + layer.eps) ** 0.5
    else:
        grouped = isinstance(layer, layers.GroupNorm)
        values = x.reshape(len(x), layer.settings["num_groups"], -1) if grouped else x
        axes = (2,) if grouped else (0, *range(2, x.ndim))
        y = values - values.mean(axes, keepdims=True)
        y /= ((y * y).mean(axes, keepdims=True) + layer.eps) ** 0.5
        y = y.reshape(x.shape)
    if layer.affine:
        y *= per_channel("weight")
        y += per_channel("bias")
    return y
