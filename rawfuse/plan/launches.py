"""What scheduling produces: the launches of one step, with everything that their source and arguments need."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Address, Buffer, Scratch, Tensor
from rawfuse.plan.steps import Chain, Origin, Pending, tensors


@dataclass(frozen=True)
class Divisor:
    value: int


@dataclass(frozen=True)
class TensorMap:
    """A TMA descriptor of `rows` by `halves` 16-bit values, copied in boxes of `box_rows` by 128 bytes."""

    address: Address
    rows: int
    halves: int
    pitch: int  # from one row to the next, in halves
    box_rows: int
    fetch_bytes: int = 256  # that L2 reads from memory on a miss


Argument: TypeAlias = int | float | Divisor | Tensor | Address | TensorMap


@dataclass(frozen=True)
class Function:
    """A generated device function in `frame`: it reads a tensor, gives an address in one, or applies a chain.

    With `preloaded`, a second function loads up to that many of the operands that are the same in every row.
    """

    work: Tensor | Chain
    frame: Frame
    locates: bool = False
    preloaded: int | None = None

    def tensors(self) -> Iterator[Tensor]:
        yield from [self.work] if isinstance(self.work, Tensor) else tensors(self.work)


def reading(pending: Pending, frame: Frame) -> dict[str, Function]:
    """The two functions through which every kernel reads its input."""
    return {"source": Function(pending.source, frame), "before": Function(pending.chain, frame)}


@dataclass(frozen=True)
class Part:
    """One pass of a network's kernel: kernels/`name`.cuh, with constants, arguments and functions of its own."""

    name: str
    constants: Mapping[str, int | str]
    arguments: Mapping[str, Argument]
    functions: Mapping[str, Function]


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
    element: Element = Element.float32  # of the call, which sets the precision of the arithmetic
    parts: tuple[Part, ...] = ()

    def extended(
        self,
        constants: Mapping[str, int | str],
        arguments: Mapping[str, Argument],
        functions: Mapping[str, Function] | None = None,
        layers: tuple[Origin, ...] = (),
    ) -> "Kernel":
        return replace(
            self,
            constants={**self.constants, **constants},
            arguments={**self.arguments, **arguments},
            functions={**self.functions, **(functions or {})},
            layers=tuple(dict.fromkeys(self.layers + layers)),
        )

    def _all_arguments(self) -> list[Argument]:
        return [*self.arguments.values(), *(each for part in self.parts for each in part.arguments.values())]

    def _all_functions(self) -> list[Function]:
        return [*self.functions.values(), *(each for part in self.parts for each in part.functions.values())]

    def tensors(self) -> Iterator[Tensor]:
        yield from (argument for argument in self._all_arguments() if isinstance(argument, Tensor))
        for function in self._all_functions():
            yield from function.tensors()

    def buffers(self) -> Iterator[Buffer]:
        yield from (tensor.buffer for tensor in self.tensors())
        for argument in self._all_arguments():
            if isinstance(argument, Address | TensorMap):
                yield (argument if isinstance(argument, Address) else argument.address).buffer

    @property
    def wide_index(self) -> bool:
        """Whether indices need 64 bits. 32 leave the top bit clear, for fast division and for overshooting loops."""
        sizes = [argument for argument in self._all_arguments() if isinstance(argument, int)]
        sizes += [max(function.frame.view.rows, function.frame.view.cols) for function in self._all_functions()]
        return max([*sizes, *(tensor.reach for tensor in self.tensors())], default=0) >= 2**31


@dataclass(frozen=True)
class Extension:
    """What one header needs of any kernel that includes it."""

    constants: Mapping[str, int | str] = field(default_factory=dict)
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    functions: Mapping[str, Function] = field(default_factory=dict)
    layers: tuple[Origin, ...] = ()

    def added_to(self, kernel: Kernel) -> Kernel:
        """The kernel's own constants win."""
        return kernel.extended({**self.constants, **kernel.constants}, self.arguments, self.functions, self.layers)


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
    """result = input @ weight.T + bias by cuBLAS, on matrices that each have a stride of 1.

    The arithmetic is float64, or else float32: true unless `tf32`. The bias has the element of the result.
    """

    layers: tuple[Origin, ...]
    input: Tensor
    weight: Tensor
    bias: Buffer | None
    result: Tensor
    workspace: Scratch
    tf32: bool

    @property
    def element(self) -> Element:
        return self.input.element

    def buffers(self) -> Iterator[Buffer]:
        yield from (self.input.buffer, self.weight.buffer, self.result.buffer, self.workspace)
        yield from [self.bias] if self.bias else []


Launch: TypeAlias = Kernel | Fill | Gemm
