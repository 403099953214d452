"""Says what each kind of layer is in stages. Which stages share a kernel is fuse.py's decision."""

import numpy as np

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer, join
from rawfuse.layers.containers import Residual, Sequential
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import BatchNorm, ChannelNorm, GroupNorm
from rawfuse.layers.parameter import Parameter
from rawfuse.layers.reductions import Reduction
from rawfuse.plan.addressing import View
from rawfuse.plan.fuse import LONGEST_CHAIN, Fuser
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import (
    Chain,
    Formula,
    Measure,
    Normalise,
    Origin,
    Product,
    Reduce,
    Running,
    Skip,
    flatten,
    normaliser_tensors,
)

_ZERO = Tensor.of(Parameter(np.zeros((), np.float32)))


def lower(layer: Layer, path: str, fuser: Fuser) -> None:
    """Hands the stages of `layer` to `fuser`, in order."""
    if isinstance(layer, Sequential):
        _lower_children(layer, path, fuser)
        return
    shape, result, origin = fuser.shape, layer.output_shape(fuser.shape), _origin(layer, path)
    chain = _as_pointwise(layer, path, shape)
    if chain is not None and len(list(flatten(chain))) <= LONGEST_CHAIN:
        fuser.extend(chain, result)
    elif isinstance(layer, Residual):
        skip = fuser.store(f"{origin} needs its input again later")
        _lower_children(layer, path, fuser)
        fuser.add(Formula(origin, "return x + skip;", (("skip", skip),)), result)
    elif isinstance(layer, Linear):
        bias = layer.held.get("bias")
        if layer.in_features:
            fuser.add(Product(origin, layer.held["weight"], bias), result)
        else:
            fuser.restart(_ZERO, result)
        if bias:
            fuser.add(Formula(origin, "return x + bias;", (("bias", Tensor.of(bias)),)), result)
    elif isinstance(layer, GroupNorm):
        fuser.add(Normalise(origin, layer.num_groups, layer.eps), result)
        fuser.extend(_affine(layer, origin, shape), result)
    elif isinstance(layer, BatchNorm):
        measure = _batch_measure(layer, origin, shape)
        fuser.add(measure, result)
        standardise = Formula(origin, "return Normaliser{scale, centre, residue, gain}(x);", measure.normaliser)
        fuser.extend((standardise, *_affine(layer, origin, shape)), result)
    elif isinstance(layer, Reduction):
        fuser.add(Reduce(origin, layer.cuda, View(shape, layer.axes(shape))), result)
    else:
        raise TypeError(f"{origin} has no kernel")


def require_kernels(model: Layer) -> None:
    """Raises if a subclass has changed what a layer computes on NumPy, but not on the GPU."""
    for path, layer in model.walk():
        author = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
        if not author.__module__.startswith("rawfuse.layers.") and "cuda" not in vars(author):
            raise TypeError(f"{_origin(layer, path)} has no kernel for the forward method of {author.__name__}")


def _origin(layer: Layer, path: str) -> Origin:
    return Origin(path, "Residual's sum" if isinstance(layer, Residual) else repr(layer))


def _lower_children(layer: Layer, path: str, fuser: Fuser) -> None:
    for key, child in layer.children.items():
        lower(child, join(path, key), fuser)


def _as_pointwise(layer: Layer, path: str, shape: Shape) -> Chain | None:
    """The layer as a pointwise chain, if it is one."""
    origin = _origin(layer, path)
    if isinstance(layer, Elementwise):
        named: dict[str, float | Tensor] = {name: c for name, c in layer.settings.items() if isinstance(c, float)}
        named |= {name: Tensor.of(parameter) for name, parameter in layer.held.items()}
        return (Formula(origin, layer.cuda, tuple(named.items())),)
    if isinstance(layer, BatchNorm) and not layer.measures_batch:
        named = {"eps": layer.eps, **dict(_per_channel(layer, shape, "running_mean", "running_var"))}
        standardise = Formula(origin, "return (x - running_mean) * rsqrtf(running_var + eps);", tuple(named.items()))
        return (standardise, *_affine(layer, origin, shape))
    if isinstance(layer, Sequential | Residual):
        inner: Chain = ()
        for key, child in layer.children.items():
            if (chain := _as_pointwise(child, join(path, key), shape)) is None:
                return None
            inner, shape = inner + chain, child.output_shape(shape)
        return (Skip(origin, inner),) if isinstance(layer, Residual) else inner
    return None


def _per_channel(layer: ChannelNorm, shape: Shape, *names: str) -> tuple[tuple[str, Tensor], ...]:
    return tuple((name, Tensor.of(layer.held[name]).with_trailing_axes(len(shape) - 2)) for name in names)


def _affine(layer: ChannelNorm, origin: Origin, shape: Shape) -> Chain:
    if not layer.affine:
        return ()
    return (Formula(origin, "return fmaf(x, weight, bias);", _per_channel(layer, shape, "weight", "bias")),)


def _batch_measure(layer: BatchNorm, origin: Origin, shape: Shape) -> Measure:
    running = None
    if layer.track_running_stats:
        held = layer.held
        running = Running(held["running_mean"], held["running_var"], held["num_batches_tracked"], layer.momentum)
    normaliser = normaliser_tensors((layer.num_features, *[1] * (len(shape) - 2)))
    return Measure(origin, View(shape, (0, *range(2, len(shape)))), layer.eps, normaliser, running)
