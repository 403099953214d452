"""What scheduling produces: the launches of one step, with everything that their source and arguments need."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from rawfuse.plan.addressing import View
from rawfuse.plan.memory import Address, Buffer, Tensor
from rawfuse.plan.steps import Chain, Formula, Origin, Pending, flatten


@dataclass(frozen=True)
class Divisor:
    value: int


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor of `rows` by `halves` float16 values, copied in boxes of 128 rows by 128 bytes."""

    address: Address
    rows: int
    halves: int


Argument: TypeAlias = int | float | Divisor | Tensor | Address | TensorMap


@dataclass(frozen=True)
class Function:
    """A generated device function over `vector` columns of `view`: it reads a tensor, or applies a chain.

    With `preloaded`, a second function loads up to that many of the operands that are the same in every row.
    """

    work: Tensor | Chain
    view: View
    vector: int
    preloaded: int | None = None

    def tensors(self) -> Iterator[Tensor]:
        if isinstance(self.work, Tensor):
            yield self.work
            return
        for stage in flatten(self.work):
            if isinstance(stage, Formula):
                yield from (operand for _, operand in stage.operands if isinstance(operand, Tensor))


def reading(pending: Pending, view: View, vector: int) -> dict[str, Function]:
    """The two functions through which every kernel reads its input."""
    return {"source": Function(pending.source, view, vector), "before": Function(pending.chain, view, vector)}


@dataclass(frozen=True)
class Kernel:
    """One launch of kernels/`name`.cu. Constants and the functions' form go into the source, and sizes do not."""

    name: str
    blocks: int
    threads: int
    constants: Mapping[str, int | str]
    arguments: Mapping[str, Argument]
    functions: Mapping[str, Function] = field(default_factory=dict)
    layers: tuple[Origin, ...] = ()
    shared_bytes: int = 0
    cooperative: bool = False
    arch: str | None = None  # where the device's own is not enough

    def tensors(self) -> Iterator[Tensor]:
        yield from (argument for argument in self.arguments.values() if isinstance(argument, Tensor))
        for function in self.functions.values():
            yield from function.tensors()

    def buffers(self) -> Iterator[Buffer]:
        yield from (tensor.buffer for tensor in self.tensors())
        for argument in self.arguments.values():
            if isinstance(argument, Address | TensorMap):
                yield (argument if isinstance(argument, Address) else argument.address).buffer

    @property
    def wide_index(self) -> bool:
        """Whether indices need 64 bits. 32 leave the top bit clear, for fast division and for overshooting loops."""
        sizes = [argument for argument in self.arguments.values() if isinstance(argument, int)]
        sizes += [max(function.view.rows, function.view.cols) for function in self.functions.values()]
        return max([*sizes, *(tensor.reach for tensor in self.tensors())]) >= 2**31


@dataclass(frozen=True)
class Fill:
    """Sets `nbytes` bytes to `byte`."""

    address: Address
    nbytes: int
    byte: int

    def buffers(self) -> Iterator[Buffer]:
        yield self.address.buffer


@dataclass(frozen=True)
class Gemm:
    """result (rows, cols) = input (rows, depth) @ weight (cols, depth).T by cuBLAS, in true float32."""

    origin: Origin
    input: Address
    weight: Address
    result: Address
    workspace: Address
    workspace_bytes: int
    rows: int
    cols: int
    depth: int

    def buffers(self) -> Iterator[Buffer]:
        yield from (address.buffer for address in (self.input, self.weight, self.result, self.workspace))


Launch: TypeAlias = Kernel | Fill | Gemm
