"""Operators that work value by value, on values and constants."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rawfuse import layers as rf
from rawfuse.io.onnx import patterns
from rawfuse.io.onnx.parameters import Constant, as_written, scaled, shifted
from rawfuse.io.onnx.values import Link, Value, common_ancestor, layers_of
from rawfuse.layers.arrays import Shape
from rawfuse.layers.elementwise import Elementwise, WithConstant

_NAMED_ALIKE = "Abs Ceil Cos Cosh Equal Exp Floor Greater IsNaN Less Log Reciprocal Sign Sin Sinh Sqrt Tan"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in _NAMED_ALIKE.split()},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Round": np.rint,
    "Min": np.minimum,
    "Max": np.maximum,
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Where": np.where,
}


def apply(operator: str, *operands: Value | Constant) -> Value:
    """One of FUNCTIONS."""
    values = [each for each in operands if isinstance(each, Value)]
    own = np.broadcast_shapes(*(value.view for value in values))
    operands = tuple(each if isinstance(each, Value) else _without_repeats(each, own, operator) for each in operands)
    constants = [each for each in operands if not isinstance(each, Value)]
    if len(values) == len(constants) == 1 and (layered := _with_constant(operator, values[0], constants[0], operands)):
        return layered
    view = np.broadcast_shapes(*(each.view if isinstance(each, Value) else each.shape for each in operands))
    if any(constant.size != 1 for constant in constants) or len(view) > max(len(value.view) for value in values):
        raise ValueError("a constant that is an array can only be added, subtracted, multiplied or divided")
    if len({(value.view, value.link.shape) for value in values}) > 1:
        operands = tuple(each.settled() if isinstance(each, Value) else each for each in operands)
    link = _joined(operator, [each.link if isinstance(each, Value) else float(each.item()) for each in operands])
    return Value(link, view, values[0].reshaped_by)


def _without_repeats(c: Constant, view: Shape, operator: str) -> Constant:
    """A constant that was spread to a value's shape, as by expand_as, has the exported batch size baked in."""
    for axis in range(-min(c.ndim, len(view)), 0):
        first = np.split(c, [1], axis)[0]
        wanted = c.shape[axis] != view[axis] or not c.strides[axis] or operator not in ("Add", "Sub", "Mul", "Div")
        if wanted and c.size and view[axis] > 1 and (not c.strides[axis] or (c == first).all()):
            c = first
    return c


def _with_constant(operator: str, x: Value, c: Constant, operands: Sequence[object]) -> Value | None:
    single, x_first = c.size == 1 and c.ndim <= len(x.view), operands[0] is x
    match operator:
        case "Add":
            return shifted(x, c)
        case "Mul":
            return scaled(x, c)
        case "Sub":
            return shifted(x, -c) if x_first else shifted(scaled(x, np.array(-1.0)), c)
        case "Div" if x_first:
            return x.then(rf.Divide(as_written(c)), 0) if single else scaled(x, 1 / c.astype(np.float64))
        case "Div":
            return scaled(apply("Reciprocal", x), c)
        case "Min" | "Max" if single:
            return x.then(rf.Clamp(max=c.item()) if operator == "Min" else rf.Clamp(min=c.item()), 0)
        case "Pow" if single and x_first and as_written(c) in (0.5, -0.5, -1):
            rooted = x if as_written(c) == -1 else apply("Sqrt", x)
            return rooted if as_written(c) > 0 else apply("Reciprocal", rooted)
    return None


def _joined(operator: str, operands: list[Link | float]) -> Link:
    """Each operand is a number, or comes from the same link by its own side."""
    start = common_ancestor(*(each for each in operands if isinstance(each, Link)))
    sides = [each.since(start) if isinstance(each, Link) else each for each in operands]
    if recognised := patterns.recognise(operator, start, sides):
        return recognised
    pointwise = all(_is_formula(layer) for side in sides if isinstance(side, list) for layer in layers_of(side))
    squares = (operator, sides) in (("Mul", [[], []]), ("Pow", [[], 2]))

    def function(x: Any) -> Any:
        return FUNCTIONS[operator](*(patterns.through(side, x) if isinstance(side, list) else side for side in sides))

    function.__name__ = "square" if squares else operator.lower()
    if len(sides) == 2 and isinstance(first := sides[0], list) and isinstance(second := sides[1], list):
        exact_otherwise = squares or (operator == "Div" and pointwise)
        if not exact_otherwise and (fork := _fork(operator, start, layers_of(first), layers_of(second))):
            return fork
    if not pointwise:
        raise ValueError("of two branches with weights or reductions, layers give only the product or the quotient")
    return start.then(rf.Pointwise(function), "Square" if squares else operator)


def _fork(operator: str, start: Link, first: list[rf.Layer], second: list[rf.Layer]) -> Link | None:
    negate = rf.Multiply(-1)
    if operator in ("Mul", "Div"):
        second = second + [rf.Pointwise(np.reciprocal)] * (operator == "Div")
        return start.then(rf.Gated(*(side[0] if len(side) == 1 else rf.Sequential(*side) for side in (first, second))))
    if operator not in ("Add", "Sub"):
        return None
    if first and second:
        return _scaled_skip(start, first, second + [negate] * (operator == "Sub"))
    if operator == "Add":
        return start.then(rf.Residual(*first, *second))
    difference = start.then(rf.Residual(*first, *second, negate), "Difference")
    return difference.then(negate) if first else difference


def _scaled_skip(start: Link, first: list[rf.Layer], second: list[rf.Layer]) -> Link | None:
    """c * x + f(x) is c * (x + f(x) / c)."""
    for skip, branch in ((first, second), (second, first)):
        if all(isinstance(layer, rf.Multiply | rf.Divide) for layer in skip):
            factor = float(rf.Sequential(*skip).reference(np.ones(())))
            if 1e-6 < abs(factor) < 1e6:
                return start.then(rf.Residual(*branch, rf.Divide(factor))).then(rf.Multiply(factor))
    return None


def _is_formula(layer: rf.Layer) -> bool:
    """Whether it is one function of each value, with no parameters."""
    parts = [each for _, each in layer.walk()]
    return all(
        isinstance(each, Elementwise | rf.Sequential | rf.Residual | rf.Gated) and not each.held for each in parts
    )


def side_by_side(values: Sequence[Value]) -> Value:
    """Along the last axis, for single columns that are each a straight line of the same one, such as 1 - p and p."""
    links = [value.settled().link for value in values]
    start = common_ancestor(*links)
    sides = [link.since(start) for link in links]
    if start.shape[-1:] != (1,) or not all(
        isinstance(each, WithConstant) for side in sides for each in layers_of(side)
    ):
        raise ValueError("layers can join only a binary classifier's 1 - p and p")
    at_zero, at_one = np.transpose([patterns.through(side, np.array([0.0, 1.0])) for side in sides])
    return shifted(scaled(Value.of(start), at_one - at_zero), at_zero)
