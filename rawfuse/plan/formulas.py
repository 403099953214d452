"""Says what the pointwise layers are as chains of formulas, and finds runs of them."""

from typing import Literal

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Gated, Residual, Run, children_of, unnested
from rawfuse.layers.dropout import Dropout
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import Norm
from rawfuse.layers.running_norms import RunningNorm
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import MaskKey, Positions, Tensor
from rawfuse.plan.steps import Chain, Fork, Formula, Origin


def origin_of(layer: Layer, path: str) -> Origin:
    if isinstance(layer, Residual | Gated):
        return Origin(path, "Residual's sum" if isinstance(layer, Residual) else "Gated's product")
    return Origin(path, repr(layer))


def sides_of(layer: Residual | Gated, path: str) -> tuple[Literal["+", "*"], Run, Run]:
    children = children_of(layer, path)
    return ("+", [], children) if isinstance(layer, Residual) else ("*", children[:1], children[1:])


def as_pointwise(run: Run, shape: Shape, element: Element) -> Chain | None:
    """The layers as a pointwise chain, if they are one."""
    whole: Chain = ()
    for path, layer in unnested(run):
        if (chain := _formulas(layer, path, shape, element)) is None:
            return None
        whole, shape = whole + chain, layer.output_shape(shape)
    return whole


def _formulas(layer: Layer, path: str, shape: Shape, element: Element) -> Chain | None:
    origin = origin_of(layer, path)
    if isinstance(layer, Elementwise):
        held = _parameters(layer, shape, element, *layer.held)
        return (Formula(origin, layer.cuda, (*layer.constants().items(), *held), layer.length),)
    if isinstance(layer, Dropout):
        return (_dropping(layer, origin, shape),) if layer.drops else ()
    if isinstance(layer, RunningNorm) and not layer.measures:
        held = _parameters(layer, shape, element, "running_mean", "running_var")
        standardise = Formula(
            origin, "return (x - running_mean) * rsqrt(running_var + eps);", (("eps", layer.eps), *held)
        )
        return (standardise, *affine(layer, origin, shape, element))
    if isinstance(layer, Residual | Gated):
        operator, *sides = sides_of(layer, path)
        first, second = (as_pointwise(side, shape, element) for side in sides)
        return None if first is None or second is None else (Fork(origin, operator, first, second),)
    return None


def adding_bias(layer: Linear, origin: Origin, element: Element) -> Chain:
    bias = layer.held.get("bias")
    return (Formula(origin, "return x + bias;", (("bias", Tensor.of(bias, element)),)),) if bias else ()


def affine(layer: Norm, origin: Origin, shape: Shape, element: Element) -> Chain:
    if "bias" in layer.held:
        return (Formula(origin, "return fma(x, weight, bias);", _parameters(layer, shape, element, "weight", "bias")),)
    if "weight" in layer.held:
        return (Formula(origin, "return x * weight;", _parameters(layer, shape, element, "weight")),)
    return ()


def _parameters(
    layer: Norm | Elementwise, shape: Shape, element: Element, *names: str
) -> tuple[tuple[str, Tensor], ...]:
    later_axes = layer.later_axes(shape)
    return tuple((name, Tensor.of(layer.held[name], element).with_trailing_axes(later_axes)) for name in names)


def _dropping(layer: Dropout, origin: Origin, shape: Shape) -> Formula:
    key = Tensor.dense(MaskKey(Element.int64.size, layer.generator), (), Element.int64)
    position = Tensor.dense(Positions(), shape, Element.int64)
    operands = ("key", key), ("position", position), ("threshold", layer.threshold), ("gain", layer.gain)
    return Formula(origin, "return x * (random_bits(key, position) >= threshold ? gain : 0);", operands)
