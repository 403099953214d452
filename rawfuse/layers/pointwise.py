"""The user's own activation."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from rawfuse.layers.arrays import Floats
from rawfuse.layers.elementwise import Elementwise
from rawfuse.layers.tracing import NUMBERS, TRUTHS, Operation, Tracer, replay, trace

_OPERATIONS_A_FORMULA = 8


class Pointwise(Elementwise):
    """function(x), for a function made of NumPy ufuncs, `where`, `clip`, operators and numbers.

    The function is called once, here. Both the reference and the kernels repeat what it did.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if not callable(function):
            raise TypeError(f"Pointwise wants a function, got {function!r}")
        self._set_up()
        self._name = str(getattr(function, "__name__", type(function).__name__))
        self._operations = trace(function)
        self.length = max(len(self._operations) // _OPERATIONS_A_FORMULA, 1)
        self._constants: dict[str, float] = {}
        lines = ["[[maybe_unused]] Real v0 = x;"]
        for number, operation in enumerate(self._operations, 1):
            operands = (f"v{each}" if isinstance(each, int) else self._constant(each) for each in operation.operands)
            lines.append(f"[[maybe_unused]] Real v{number} = {(NUMBERS | TRUTHS)[operation.name].format(*operands)};")
        self.cuda = "\n      ".join(["", *lines, f"return v{len(self._operations)};"])

    def as_data(self) -> dict[str, Any]:
        """For JSON. An int among the operands is an earlier value's number, and a float is a constant."""
        return {"name": self._name, "operations": [[each.name, *each.operands] for each in self._operations]}

    @classmethod
    def from_data(cls, name: str, operations: list[list[Any]]) -> Self:
        """Traces them again, so that they pass the same checks as a function's."""

        def function(x: Tracer) -> Any:
            return replay([Operation(name, tuple(operands)) for name, *operands in operations], x)

        function.__name__ = name
        return cls(function)

    def _constant(self, value: float) -> str:
        self._constants[name := f"c{len(self._constants)}"] = value
        return name

    def _arguments(self) -> Iterator[str]:
        yield self._name

    def constants(self) -> dict[str, float]:
        return self._constants

    def forward(self, x: Floats) -> Floats:
        if isinstance(x, Tracer):
            return x.record("positive", replay(self._operations, x))
        values = [x]
        for operation in self._operations:
            values.append(np.asarray(getattr(np, operation.name)(*operation.operands_from(values)), np.float64))
        return values[-1] if values[-1].shape == x.shape else np.full(x.shape, values[-1])
