"""Recognises the activations and norms that exporters write as several nodes."""

import math
from typing import Any

import numpy as np

from rawfuse import layers as rf
from rawfuse.io.onnx.values import Link, layers_of
from rawfuse.layers.arguments import integers
from rawfuse.layers.arrays import Floats
from rawfuse.layers.elementwise import Elementwise

# Each by the operators, besides arithmetic, that it is written with.
_ACTIVATIONS = {
    ("Erf",): rf.GELU,
    ("Tanh",): lambda: rf.GELU("tanh"),
    ("Sigmoid",): rf.SiLU,
    ("Softplus", "Tanh"): rf.Mish,
    ("Abs",): rf.Softsign,
}
_ARITHMETIC = {"Add", "Multiply", "Divide", "Square", "Pow", "Gated", "Residual"}
_SMOOTH = (rf.Add, rf.Multiply, rf.Divide, rf.Gated, rf.Residual, rf.Sequential, rf.Pointwise)
_PROBES = np.concatenate([np.linspace(-6, 6, 60), [-50, -12, 12, 50]])


class Erf(Elementwise):
    """Has no kernel, and must turn out to be part of a GELU."""

    def __init__(self, node: str, tolerance: float) -> None:
        self._set_up(node=node, tolerance=tolerance)

    def forward(self, x: Floats) -> Floats:
        return np.asarray(np.vectorize(math.erf)(x))


def through(side: list[Link], x: Any) -> Any:
    """A side of formulas, on an array or on a Pointwise's stand-in."""
    return _formula(rf.Sequential(*layers_of(side)), x)


def _formula(layer: Any, x: Any) -> Any:
    if isinstance(layer, Elementwise):
        return layer.forward(x)
    if isinstance(layer, rf.Gated):
        return _formula(layer[0], x) * _formula(layer[1], x)
    y = x
    for child in layer:
        y = _formula(child, y)
    return x + y if isinstance(layer, rf.Residual) else y


def recognise(operator: str, start: Link, sides: list[Any]) -> Link | None:
    """The layer that `operator` is, on sides that are lists of links from `start`."""
    if not all(isinstance(side, list) for side in sides):
        return None
    if operator == "Where":
        return _softplus(start, *sides)
    if operator in ("Mul", "Div"):
        return _norm(operator, start, *sides) or _activation(operator, start, *sides)
    return None


def _roles(side: list[Link]) -> list[str]:
    return [link.role for link in side]


def _activation(operator: str, start: Link, first: list[Link], second: list[Link]) -> Link | None:
    """Exporters order the factors as they like. But smooth functions that agree at many points are the same."""
    roles, layers = _roles(first + second), layers_of(first + second)
    inner = [each for layer in layers for _, each in layer.walk() if each is not layer]
    make = _ACTIVATIONS.get(tuple(role for role in roles if role not in _ARITHMETIC))
    if make is None or not all(isinstance(each, _SMOOTH) and _is_power(each) for each in inner):
        return None
    tolerance = next((layer.settings["tolerance"] for layer in layers if isinstance(layer, Erf)), 1e-6)
    found = (np.multiply if operator == "Mul" else np.divide)(through(first, _PROBES), through(second, _PROBES))
    activation: Elementwise = make()
    for factor in (1, 2):  # GELU's half may come later
        if (abs(found / factor - activation.forward(_PROBES)) <= tolerance * np.fmin(abs(_PROBES), 1)).all():
            link = start.then(activation)
            return link if factor == 1 else link.then(rf.Multiply(factor))
    return None


def _is_power(layer: rf.Layer) -> bool:
    return not isinstance(layer, rf.Pointwise) or repr(layer) in ("Pointwise(square)", "Pointwise(pow)")


def _softplus(start: Link, condition: list[Link], above: list[Link], below: list[Link]) -> Link | None:
    """where(beta * x > threshold, x, softplus(beta * x) / beta), where a beta of 1 is left out."""
    roles = _roles(condition), _roles(above), _roles(below)
    if roles == (["Greater"], [], ["Softplus"]):
        beta = 1.0
    elif roles == (["Multiply", "Greater"], [], ["Multiply", "Softplus", "Divide"]):
        beta, *others = (layer.settings["c"] for layer in layers_of([condition[0], below[0], below[2]]))
        if others != [beta, beta]:
            return None
    else:
        return None
    (comparison,) = layers_of(condition[-1:])
    match comparison.as_data()["operations"][0]:  # type: ignore[attr-defined]
        case ["greater", int(), float(threshold)]:
            return start.then(rf.Softplus(beta, threshold))
    return None


def _norm(operator: str, start: Link, first: list[Link], second: list[Link]) -> Link | None:
    """x / sqrt(mean(x ** 2) + eps) over the last axes. That is a LayerNorm if x has just lost its mean over them."""
    plain, divisor = (second, first) if operator == "Mul" and first else (first, second)
    ending = ["Sqrt", "Reciprocal"] if operator == "Mul" else ["Sqrt"]
    if plain or _roles(divisor) not in (["Square", "Mean", "Add", *ending], ["Square", "Mean", *ending]):
        return None
    _, mean, after, *_ = layers_of(divisor)
    if divisor[2].role == "Add" and not isinstance(after, rf.Add):
        return None
    eps, axes = after.c if isinstance(after, rf.Add) else 0.0, integers("axis", mean.settings["axis"])
    if not mean.settings["keepdims"] or eps < 0 or not axes or axes != tuple(range(-len(axes), 0)):
        return None
    shape = start.shape[-len(axes) :]
    if start.role == "Difference" and repr(start.layer) == repr(rf.Residual(mean, rf.Multiply(-1))):
        return start.instead(rf.LayerNorm(shape, eps, elementwise_affine=False))
    return start.then(rf.RMSNorm(shape, eps, elementwise_affine=False))
