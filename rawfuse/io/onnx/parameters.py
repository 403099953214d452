"""Makes a graph's constants the parameters of layers. A factor or an offset joins the layer before, where it can."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawfuse import layers as rf
from rawfuse.io.onnx.values import Link, Value
from rawfuse.layers.norms import Norm

Constant = NDArray[Any]


def as_written(constant: Constant) -> float:
    """For float32, the shortest decimal that rounds to it, such as 0.1."""
    return float(str(constant.flat[0]) if constant.dtype == np.float32 and constant.size == 1 else constant.item())


def scaled(x: Value, factors: Constant) -> Value:
    return _affine(x, factors, "weight")


def shifted(x: Value, offsets: Constant) -> Value:
    return _affine(x, offsets, "bias")


def _affine(x: Value, c: Constant, name: str) -> Value:
    """Times a "weight" or plus a "bias". That becomes a parameter of the layer before, where it has room for one."""
    if c.ndim > len(x.view):
        x = x.settled()
    else:
        c = c.reshape(c.shape[next((axis for axis, size in enumerate(c.shape) if size != 1), c.ndim) :])
        if not c.ndim and c == (name == "weight"):
            return x
        x = x.settled(c.ndim)
        if (layer := _with_parameter(x.link, name, c)) is not None:
            return Value(x.link.instead(layer), x.view)
    if c.ndim:
        return x.then(holding((rf.Scale if name == "weight" else rf.Bias)(c.shape), **{name: c}), c.ndim)
    if name == "weight" and isinstance(earlier := x.link.layer, rf.Multiply) and earlier.c * as_written(c) == 1:
        assert x.link.parent
        return Value(x.link.parent, x.view)
    return x.then((rf.Multiply if name == "weight" else rf.Add)(as_written(c)), 0)


def _with_parameter(link: Link, name: str, c: Constant) -> rf.Layer | None:
    """The link's layer with `c` as its parameter, if that would have been neutral and so would any after it."""
    layer = link.layer
    if isinstance(layer, rf.Linear) and name == "bias":
        shape, later, settings = (layer.out_features,), 0, {"bias": True}
    elif isinstance(layer, rf.GroupNorm):
        shape, later, settings = (layer.num_channels,), layer.later_axes(link.shape), {"affine": True}
    elif isinstance(layer, rf.LayerNorm) or (isinstance(layer, rf.RMSNorm) and name == "weight"):
        shape, later = layer.normalized_shape, 0  # type: ignore[assignment]
        settings = {"elementwise_affine": True} | ({"bias": name == "bias"} if isinstance(layer, rf.LayerNorm) else {})
    else:
        return None
    unshifted = layer.bias is None or not layer.bias.any()
    unscaled = name == "bias" or layer.weight is None or (layer.weight == 1).all()
    fits = c.shape == shape + (1,) * later or (not c.ndim and shape == (1,))
    if not (unshifted and unscaled and fits):
        return None
    grown: Norm | rf.Linear = type(layer)(**layer.settings | settings)
    if "weight" in layer.held:
        grown.hold("weight", layer.held["weight"])
    return holding(grown, **{name: c.reshape(shape)})


def holding(layer: rf.Layer, **parameters: Constant | None) -> rf.Layer:
    for name, values in parameters.items():
        if values is not None:
            setattr(layer, name, values)
    return layer
