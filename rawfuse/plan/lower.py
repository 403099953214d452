"""Says what each kind of layer is in stages. Which stages share a kernel is fuse.py's decision."""

import math

import numpy as np

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer, join
from rawfuse.layers.containers import Residual, Sequential
from rawfuse.layers.dropout import Dropout
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.flatten import Flatten
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import GroupNorm, LayerNorm, Norm, RMSNorm
from rawfuse.layers.parameter import Parameter
from rawfuse.layers.pools import Pool
from rawfuse.layers.reductions import Distribution, Reduction
from rawfuse.layers.running_norms import BatchNorm, RunningNorm
from rawfuse.plan.cuts import too_long
from rawfuse.plan.elements import Element
from rawfuse.plan.fuse import Fuser
from rawfuse.plan.memory import MaskKey, Positions, Split, Tensor
from rawfuse.plan.steps import Chain, Formula, Normalise, Origin, Product, Reduce, Running, Skip

_ZERO = Parameter(np.zeros((), np.float32))


def lower(layer: Layer, path: str, fuser: Fuser) -> None:
    """Hands the stages of `layer` to `fuser`, in order."""
    if isinstance(layer, Sequential):
        _lower_children(layer, path, fuser)
        return
    shape, result, origin = fuser.shape, layer.output_shape(fuser.shape), _origin(layer, path)
    element = fuser.element
    chain = _as_pointwise(layer, path, shape, element)
    if chain is not None and not too_long(chain):
        fuser.extend(chain, result)
    elif isinstance(layer, Residual):
        skip = fuser.store(f"{origin} needs its input again later")
        _lower_children(layer, path, fuser)
        fuser.add(Formula(origin, "return x + skip;", (("skip", skip),)), result)
    elif isinstance(layer, Linear):
        bias = layer.held.get("bias")
        if layer.in_features:
            fuser.add(Product(origin, layer.held["weight"], bias, element), result)
        else:
            fuser.restart(Tensor.of(_ZERO, element), result)
        if bias:
            fuser.add(Formula(origin, "return x + bias;", (("bias", Tensor.of(bias, element)),)), result)
    elif isinstance(layer, Flatten):
        fuser.reshape(origin, result)
    elif isinstance(layer, Reduction) and not math.prod(shape) and layer.of_nothing is not None:
        fuser.restart(Tensor.of(_ZERO, element), result)
        fuser.add(Formula(origin, "return c;", (("c", layer.of_nothing),)), result)
    else:
        if layer.gives_indices and layer.settings["axis"] is None and not fuser.in_c_order:
            fuser.reshape(origin, (math.prod(shape),))  # positions count in C order, and kernels meet them in order
        core = _core(layer, origin, fuser.shape, element)
        if math.prod(shape):
            fuser.add(core, result)
        else:
            fuser.restart(Tensor.of(_ZERO, element), result)
        if isinstance(layer, Norm):
            fuser.extend(_affine(layer, origin, shape, element), result)


def require_kernels(model: Layer) -> None:
    """Raises if a subclass has changed what a layer computes on NumPy, but not on the GPU."""
    for path, layer in model.walk():
        for kind in type(layer).__mro__:
            if kind.__module__.startswith("rawfuse.layers.") or "cuda" in vars(kind):
                break
            for method in sorted({"forward", "evaluate", "reduce"} & vars(kind).keys()):
                raise TypeError(f"{_origin(layer, path)} has no kernel for the {method} method of {kind.__name__}")


def _origin(layer: Layer, path: str) -> Origin:
    return Origin(path, "Residual's sum" if isinstance(layer, Residual) else repr(layer))


def _lower_children(layer: Layer, path: str, fuser: Fuser) -> None:
    for key, child in layer.children.items():
        lower(child, join(path, key), fuser)


def _core(layer: Layer, origin: Origin, shape: Shape, element: Element) -> Normalise | Reduce:
    match layer:
        case GroupNorm():
            split = Split(1, layer.num_groups, layer.num_channels // layer.num_groups)
            return Normalise(origin, "Moments", tuple(range(2, len(shape) + 1)), layer.eps, split)
        case LayerNorm():
            return Normalise(origin, "Moments", layer.axes(shape), layer.eps)
        case RMSNorm():
            return Normalise(origin, "MeanSquare", layer.axes(shape), layer.eps_for(element.size))
        case RunningNorm():
            return Normalise(origin, "Moments", layer.axes(shape), layer.eps, running=_running(layer))
        case Distribution():
            return Normalise(origin, layer.cuda, layer.axes(shape))
        case Reduction():
            return Reduce(origin, layer.cuda, layer.axes(shape), len(shape))
        case Pool():
            split = Split(len(shape) - 1, shape[-1] // layer.kernel_size, layer.kernel_size)
            return Reduce(origin, layer.reduction.cuda, (len(shape),), len(shape) + 1, split)
    raise TypeError(f"{origin} has no kernel")


def _running(layer: RunningNorm) -> Running | None:
    if not layer.track_running_stats:
        return None
    batches = layer.held["num_batches_tracked"] if isinstance(layer, BatchNorm) else None
    return Running(layer.held["running_mean"], layer.held["running_var"], batches, layer.momentum)


def _as_pointwise(layer: Layer, path: str, shape: Shape, element: Element) -> Chain | None:
    """The layer as a pointwise chain, if it is one."""
    origin = _origin(layer, path)
    if isinstance(layer, Elementwise):
        held = _parameters(layer, shape, element, *layer.held)
        return (Formula(origin, layer.cuda, (*layer.constants().items(), *held)),)
    if isinstance(layer, Dropout):
        return (_dropping(layer, origin, shape),) if layer.drops else ()
    if isinstance(layer, RunningNorm) and not layer.measures:
        held = _parameters(layer, shape, element, "running_mean", "running_var")
        standardise = Formula(
            origin, "return (x - running_mean) * rsqrt(running_var + eps);", (("eps", layer.eps), *held)
        )
        return (standardise, *_affine(layer, origin, shape, element))
    if isinstance(layer, Sequential | Residual):
        inner: Chain = ()
        for key, child in layer.children.items():
            if (chain := _as_pointwise(child, join(path, key), shape, element)) is None:
                return None
            inner, shape = inner + chain, child.output_shape(shape)
        return (Skip(origin, inner),) if isinstance(layer, Residual) else inner
    return None


def _parameters(
    layer: Norm | Elementwise, shape: Shape, element: Element, *names: str
) -> tuple[tuple[str, Tensor], ...]:
    later_axes = layer.later_axes(shape)
    return tuple((name, Tensor.of(layer.held[name], element).with_trailing_axes(later_axes)) for name in names)


def _affine(layer: Norm, origin: Origin, shape: Shape, element: Element) -> Chain:
    if "bias" in layer.held:
        return (Formula(origin, "return fma(x, weight, bias);", _parameters(layer, shape, element, "weight", "bias")),)
    if "weight" in layer.held:
        return (Formula(origin, "return x * weight;", _parameters(layer, shape, element, "weight")),)
    return ()


def _dropping(layer: Dropout, origin: Origin, shape: Shape) -> Formula:
    key = Tensor.dense(MaskKey(Element.int64.size, layer.generator), (), Element.int64)
    position = Tensor.dense(Positions(), shape, Element.int64)
    operands = ("key", key), ("position", position), ("threshold", layer.threshold), ("gain", layer.gain)
    return Formula(origin, "return x * (random_bits(key, position) >= threshold ? gain : 0);", operands)
