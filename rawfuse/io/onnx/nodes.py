"""A node as an operator sees it: with its inputs worked out."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rawfuse.io.onnx.sizes import Sizes
from rawfuse.io.onnx.values import Value


class RefusalError(ValueError):
    """Names a node. It stands for that node's results, and is raised only if the output needs them."""


@dataclass(frozen=True, eq=False)
class FromSizes:
    """A constant that was computed from sizes that vary, and so holds only their stand-ins."""

    array: NDArray[Any]
    varying: NDArray[np.bool_]  # which of its values were


Result: TypeAlias = Value | NDArray[Any] | FromSizes | RefusalError | None


@dataclass(frozen=True)
class Node:
    name: str  # for errors
    operator: str
    inputs: list[Result]
    attributes: dict[str, Any]
    output_count: int
    opset: int
    sizes: Sizes
    tolerance: float  # for the rounding of the graph's constants

    def input(self, at: int) -> Result:
        found = self.inputs[at] if at < len(self.inputs) else None
        if isinstance(found, RefusalError):
            raise found
        return found

    @property
    def x(self) -> Value:
        if not isinstance(found := self.input(0), Value):
            raise ValueError("its first input must come from the graph's input")
        return found

    def operand(self, at: int) -> Value | NDArray[Any]:
        found = self.input(at)
        only_its_shape_varies = isinstance(found, FromSizes) and not found.varying.any()
        return found if isinstance(found, Value) else self.constant(at, only_its_shape_varies)

    def optional(self, at: int, may_vary: bool = False) -> NDArray[Any] | None:
        found = self.input(at)
        if isinstance(found, Value) or (isinstance(found, FromSizes) and not may_vary):
            raise ValueError(f"its input {at} must be a constant")
        return found.array if isinstance(found, FromSizes) else found  # type: ignore[return-value]

    def constant(self, at: int, may_vary: bool = False) -> NDArray[Any]:
        if (found := self.optional(at, may_vary)) is None:
            raise ValueError(f"its input {at} is missing")
        return found

    def setting(self, name: str, at: int, default: Any = None) -> Any:
        """One that was an attribute in early opsets, and is an input in later ones."""
        found = self.optional(at)
        return self.attributes.get(name, default) if found is None else found.tolist()

    def from_last(self, axes: Any) -> tuple[int, ...]:
        """Axes of `x` as negative numbers, in order."""
        rank = len(self.x.shown)
        return tuple(sorted(axis - rank for axis in np.lib.array_utils.normalize_axis_tuple(axes, rank)))
