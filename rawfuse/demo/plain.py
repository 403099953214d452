"""A model as one would write it with an array library alone, an operation at a time, to compare with."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rawfuse import layers
from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.base import join
from rawfuse.layers.norms import ChannelNorm
from rawfuse.runtime.gpu import require


@dataclass(frozen=True)
class Plain:
    """`xp` is a library like NumPy, and `state` is a model's, in its arrays. Running statistics are not updated."""

    xp: Any
    state: Mapping[str, Any]
    matmul: Callable[[Any, Any], Any] = operator.matmul

    def apply(self, layer: layers.Layer, x: Any, path: str = "") -> Any:
        xp, held = self.xp, {name: self.state[join(path, name)] for name in layer.held}
        match layer:
            case layers.Sequential():
                for key, child in layer.children.items():
                    x = self.apply(child, x, join(path, key))
                return x
            case layers.Linear():
                y = self.matmul(x, held["weight"].T)
                return y + held["bias"] if "bias" in held else y
            case layers.GroupNorm() | layers.BatchNorm():
                return _normalise(layer, held, x)
            case layers.Bias():
                return x + held["bias"]
            case layers.Divide():
                return x / layer.c
            case layers.SiLU():
                return x / (1 + xp.exp(-x))
            case layers.Mish():
                return x * xp.tanh(xp.log1p(xp.exp(x)))
            case layers.Hardtanh():
                return xp.clip(x, layer.min_val, layer.max_val)
            case layers.Min():
                return x.min(layer.axis, keepdims=layer.keepdims)
        raise TypeError(f"{layer!r} has no plain form")


def plain_cupy(model: layers.Layer) -> Callable[[DeviceArray], DeviceArray]:
    cp = require("cupy")
    plain = Plain(cp, {key: cp.asarray(value) for key, value in model.state_dict().items()})
    return lambda x: plain.apply(model, x)


def _normalise(layer: ChannelNorm, held: dict[str, Any], x: Any) -> Any:
    def per_channel(name: str) -> Any:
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
