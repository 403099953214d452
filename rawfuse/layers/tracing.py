"""Records what a function of NumPy ufuncs does to its argument, as a list of operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

MOST_OPERATIONS = 256

_SAME_NAME = "exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh floor ceil trunc rint fabs"
_COMPARISONS = {
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
}

# The CUDA for each NumPy function, over operands that are all Real. A truth value is 0 or 1.
NUMBERS = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("hypot", "copysign", "fmod", "fmax", "fmin")},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "positive": "{0}",
    "absolute": "fabs({0})",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "exp": "exponential({0})",
    "power": "pow({0}, {1})",
    "float_power": "pow({0}, {1})",
    "arctan2": "atan2({0}, {1})",
    "deg2rad": f"{{0}} * Real({np.pi / 180})",
    "rad2deg": f"{{0}} * Real({180 / np.pi})",
    "maximum": "larger({0}, {1})",
    "minimum": "smaller({0}, {1})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "heaviside": "{0} > 0 ? 1 : {0} < 0 ? 0 : {0} == 0 ? {1} : {0}",
    "logaddexp": "{0} == {1} ? {0} + log(Real(2)) : larger({0}, {1}) + log1p(exponential(-fabs({0} - {1})))",
    "remainder": "floored_remainder({0}, {1})",
    "where": "{0} != 0 ? {1} : {2}",
}
TRUTHS = {
    **{name: f"{{0}} {operator} {{1}}" for name, operator in _COMPARISONS.items()},
    **{name: f"bool({name}({{0}}))" for name in ("isnan", "isinf", "isfinite", "signbit")},
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "logical_not": "{0} == 0",
}
_ALIASES = {"radians": "deg2rad", "degrees": "rad2deg"}
# What NumPy means by these when every operand is a truth value.
_OF_TRUTHS = {
    **dict.fromkeys(("bitwise_and", "multiply", "minimum"), "logical_and"),
    **dict.fromkeys(("bitwise_or", "add", "maximum"), "logical_or"),
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}

Operand: TypeAlias = int | float  # an earlier value's number, where the input is 0, or a constant


@dataclass(frozen=True)
class Operation:
    name: str  # of a NumPy function
    operands: tuple[Operand, ...]

    def operands_from(self, values: Sequence[Any]) -> list[Any]:
        return [values[each] if isinstance(each, int) else each for each in self.operands]


def trace(function: Callable[[Any], Any]) -> tuple[Operation, ...]:
    """Calls `function` once. The last operation gives its result."""
    operations: list[Operation] = []
    x = Tracer(operations, 0)
    x.record("positive", function(x))
    return tuple(operations)


def replay(operations: Sequence[Operation], x: "Tracer") -> Any:
    """Records what `trace` gave once more, on another input. Returns what the function did."""
    values: list[Any] = [x]
    for operation in operations[:-1]:
        values.append(x.record(operation.name, *operation.operands_from(values)))
    if operations[-1].name != "positive":
        _refuse("operations that do not end in a result")
    return operations[-1].operands_from(values)[0]


def _refuse(operation: str, hint: str = "") -> NoReturn:
    raise TypeError(f"Pointwise does not support {operation}{hint and f'; {hint}'}")


class Tracer(NDArrayOperatorsMixin):
    """Stands for one value of the input, or for something computed from it."""

    def __init__(self, operations: list[Operation], number: int, is_truth: bool = False) -> None:
        self._operations, self._number, self._is_truth = operations, number, is_truth

    def record(self, name: str, *operands: object) -> "Tracer":
        truths = [
            each._is_truth if isinstance(each, Tracer) else isinstance(each, bool | np.bool_) for each in operands
        ]
        if all(truths):
            name = _OF_TRUTHS.get(name, name)
        if name not in NUMBERS and name not in TRUTHS:
            _refuse(f"numpy.{name}")
        if len(operands) != getattr(getattr(np, name), "nin", 3):
            _refuse(f"numpy.{name} of {len(operands)} operands")
        if len(self._operations) > MOST_OPERATIONS:
            raise ValueError(f"a Pointwise function may have at most {MOST_OPERATIONS} operations")
        self._operations.append(Operation(name, tuple(map(self._operand, operands))))
        return Tracer(self._operations, len(self._operations), name in TRUTHS or (name == "where" and all(truths[1:])))

    def _operand(self, value: object) -> Operand:
        if isinstance(value, Tracer):
            if value._operations is not self._operations:
                _refuse("a value kept from another Pointwise function")
            return value._number
        if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, Real):
            _refuse(f"a value of type {type(value).__name__}", "use real numbers, or Scale and Bias for arrays")
        return float(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> "Tracer":
        name = ufunc.__name__
        if getattr(np, name, None) is not ufunc:
            _refuse(name, "it is not one of NumPy's ufuncs")
        if method != "__call__":
            _refuse(f"numpy.{name}.{method}")
        out = options.pop("out", None)
        if options or (out and not isinstance(out[0], Tracer)):
            _refuse(f"the {next(iter(options), 'out')} argument of numpy.{name}")
        result = self._power(operands[1]) if name == "power" and operands[0] is self else None
        result = self.record(_ALIASES.get(name, name), *operands) if result is None else result
        if out:  # as in `x += 1`
            vars(out[0]).update(vars(result))
        return out[0] if out else result

    def _power(self, exponent: object) -> "Tracer | None":
        """The usual small powers, without the cost of pow."""
        if not isinstance(exponent, Real) or exponent not in (0.5, 2, 3, 4):
            return None
        if exponent == 0.5:
            return self.record("sqrt", self)
        square = self.record("square", self)
        return square if exponent == 2 else self.record("multiply", square, self if exponent == 3 else square)

    def __array_function__(self, function: Any, _: object, operands: Any, options: dict[str, Any]) -> "Tracer":
        if function is np.where and len(operands) == 3:
            return self.record("where", *operands)
        if function is np.clip:
            bounds = {name.removeprefix("a_"): bound for name, bound in options.items()}
            return self.record("positive", operands[0]).clip(*operands[1:], **bounds)
        _refuse(f"numpy.{function.__name__}")

    def clip(self, min: object = None, max: object = None) -> "Tracer":
        raised = self.record("maximum", self, -np.inf if min is None else min)
        return self.record("minimum", raised, np.inf if max is None else max)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"the array attribute {name}")

    def __getitem__(self, _: object) -> NoReturn:
        _refuse("indexing", "use numpy.where")

    def __setitem__(self, _: object, value: object) -> NoReturn:
        _refuse("assignment by index", "use numpy.where")

    def __bool__(self) -> NoReturn:
        _refuse("if, and, or, min or max on the input", "use numpy.where, &, |, numpy.minimum or numpy.maximum")

    def __float__(self) -> NoReturn:
        _refuse("float() or the math module's functions", "use NumPy's")

    def __array__(self, *_: object, **options: object) -> NoReturn:
        _refuse("conversion to an array")
