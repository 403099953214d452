"""Says what each kind of layer is in stages. Which stages share a kernel is fuse.py's decision."""

import math

import numpy as np

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Gated, Residual, Run, Sequential, children_of, unnested
from rawfuse.layers.flatten import Flatten
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import GroupNorm, LayerNorm, Norm, RMSNorm
from rawfuse.layers.parameter import Parameter
from rawfuse.layers.pools import Pool
from rawfuse.layers.reductions import Distribution, Reduction
from rawfuse.layers.running_norms import BatchNorm, RunningNorm
from rawfuse.plan.cuts import can_repeat, too_long
from rawfuse.plan.elements import Element
from rawfuse.plan.formulas import adding_bias, affine, as_pointwise, origin_of, sides_of
from rawfuse.plan.fuse import Fuser
from rawfuse.plan.memory import Split, Tensor
from rawfuse.plan.steps import Branch, Fork, Formula, Normalise, Origin, Product, Reduce, Running

_ZERO = Parameter(np.zeros((), np.float32))


def lower(layer: Layer, path: str, fuser: Fuser) -> None:
    """Hands the stages of `layer` to `fuser`, in order."""
    if isinstance(layer, Sequential):
        _lower_run(children_of(layer, path), fuser)
        return
    shape, result, origin = fuser.shape, layer.output_shape(fuser.shape), origin_of(layer, path)
    element = fuser.element
    chain = as_pointwise([(path, layer)], shape, element)
    if chain is not None and not too_long(chain):
        fuser.extend(chain, result)
    elif isinstance(layer, Gated) and (pair := _pair_of_linears(layer, path, shape, element)):
        fuser.add(Product(origin, pair, element, fuser.tf32), result)
    elif isinstance(layer, Residual | Gated):
        _lower_fork(layer, path, fuser)
    elif isinstance(layer, Linear):
        if layer.in_features:
            branch = Branch(origin, layer.held["weight"], layer.held.get("bias"))
            fuser.add(Product(origin, (branch,), element, fuser.tf32), result)
        else:
            fuser.restart(Tensor.of(_ZERO, element), result)
        fuser.extend(adding_bias(layer, origin, element), result)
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
            fuser.extend(affine(layer, origin, shape, element), result)


def require_kernels(model: Layer) -> None:
    """Raises if a subclass has changed what a layer computes on NumPy, but not on the GPU."""
    for path, layer in model.walk():
        for kind in type(layer).__mro__:
            if kind.__module__.startswith("rawfuse.layers.") or "cuda" in vars(kind):
                break
            for method in sorted({"forward", "evaluate", "reduce"} & vars(kind).keys()):
                raise TypeError(f"{origin_of(layer, path)} has no kernel for the {method} method of {kind.__name__}")


def _lower_run(run: Run, fuser: Fuser) -> None:
    for path, layer in run:
        lower(layer, path, fuser)


def _lower_fork(layer: Residual | Gated, path: str, fuser: Fuser) -> None:
    """One side becomes an operand at the end of the other. It is stored, unless it can be computed there."""
    origin, result = origin_of(layer, path), layer.output_shape(fuser.shape)
    operator, first, second = sides_of(layer, path)
    start = fuser.keep(f"{origin} needs its input again later")
    for cheap, main in ((first, second), (second, first)):
        if (chain := as_pointwise(cheap, start.shape, fuser.element)) is not None and can_repeat(chain):
            source, chain = start.source, start.chain + chain
            _lower_run(main, fuser)
            break
    else:
        _lower_run(first, fuser)
        kept = fuser.keep(f"{origin} needs its other side too")
        source, chain = kept.source, kept.chain
        fuser.resume(start)
        _lower_run(second, fuser)
    read = Formula(chain[0].origin if chain else origin, "return other;", (("other", source),))
    fuser.add(Fork(origin, operator, (), (read, *chain)), result)


def _pair_of_linears(layer: Gated, path: str, shape: Shape, element: Element) -> tuple[Branch, ...] | None:
    """If each side is a Linear of one size with only pointwise layers after it, so that one product can do both."""
    branches = []
    for side in children_of(layer, path):
        run = unnested([side])
        if not (run and isinstance(linear := run[0][1], Linear) and linear.in_features):
            return None
        origin, result = origin_of(linear, run[0][0]), linear.output_shape(shape)
        chain = as_pointwise(run[1:], result, element)
        if chain is None or too_long(chain) or result != layer.output_shape(shape):
            return None
        chain = adding_bias(linear, origin, element) + chain
        branches.append(Branch(origin, linear.held["weight"], linear.held.get("bias"), chain))
    return tuple(branches)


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
