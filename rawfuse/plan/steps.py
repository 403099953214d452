"""What fusion produces: steps, each one core with the pointwise work before it and a tail after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from rawfuse.layers.arrays import Shape
from rawfuse.layers.parameter import Parameter
from rawfuse.plan.addressing import View
from rawfuse.plan.memory import Tensor


@dataclass(frozen=True)
class Origin:
    """The layer that a stage does the work of."""

    path: str
    text: str

    def __str__(self) -> str:
        return f"{self.path}: {self.text}" if self.path else self.text


@dataclass(frozen=True)
class Formula:
    """`body` is a CUDA function body over `x` and the operands' names. Tensors broadcast against x."""

    origin: Origin
    body: str
    operands: tuple[tuple[str, float | Tensor], ...] = ()


@dataclass(frozen=True)
class Skip:
    """x + inner(x), with x kept in a register."""

    origin: Origin
    inner: "Chain"


Pointwise: TypeAlias = Formula | Skip
Chain: TypeAlias = tuple[Pointwise, ...]


@dataclass(frozen=True)
class Product:
    """x @ weight.T. Adding the bias is the tail's first formula; the guard only needs its size."""

    origin: Origin
    weight: Parameter
    bias: Parameter | None


@dataclass(frozen=True)
class Normalise:
    """Standardises each of `groups` runs of axis 1, with all later axes."""

    origin: Origin
    groups: int
    eps: float


@dataclass(frozen=True)
class Reduce:
    """Reduces the columns of `view`. `reduction` names a struct in kernels/reductions.cuh."""

    origin: Origin
    reduction: str
    view: View


@dataclass(frozen=True)
class Running:
    """Statistics to update. With no momentum they are plain averages."""

    mean: Parameter
    variance: Parameter
    batches: Parameter
    momentum: float | None


@dataclass(frozen=True)
class Measure:
    """Lets the values pass, and writes how to standardise each row of `view` to the tensors of `normaliser`."""

    origin: Origin
    view: View
    eps: float
    normaliser: tuple[tuple[str, Tensor], ...]
    running: Running | None = None


Core: TypeAlias = Product | Normalise | Reduce | Measure
Stage: TypeAlias = Pointwise | Core


@dataclass(frozen=True)
class Pending:
    """chain(source), of `shape`, computed by whichever kernel reads it."""

    source: Tensor
    chain: Chain
    shape: Shape


@dataclass(frozen=True)
class Step:
    """With no core a step stores its input. One whose core is a Measure has no result."""

    input: Pending
    core: Core | None
    tail: tuple[Stage, ...]
    result: Tensor | None
    cut: str = ""  # why the next layer is not in this step

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.input.chain, *([self.core] if self.core else []), *self.tail)


def normaliser_tensors(shape: Shape) -> tuple[tuple[str, Tensor], ...]:
    """Scratch for the fields of the kernels' Normaliser, in its order."""
    return tuple((field, Tensor.scratch(shape)) for field in ("scale", "centre", "residue", "gain"))


def flatten(chain: Chain) -> Iterator[Pointwise]:
    for stage in chain:
        if isinstance(stage, Skip):
            yield from flatten(stage.inner)
        yield stage


def split_tail(tail: tuple[Stage, ...]) -> tuple[Chain, Core | None, tuple[Stage, ...]]:
    """The pointwise stages at the front, the stage that ends them, and the rest."""
    chain: list[Pointwise] = []
    for stage in tail:
        if not isinstance(stage, Formula | Skip):
            return tuple(chain), stage, tail[len(chain) + 1 :]
        chain.append(stage)
    return tuple(chain), None, ()


def as_chain(tail: tuple[Stage, ...]) -> Chain:
    chain, core, _ = split_tail(tail)
    assert core is None, f"{core} was fused where no kernel runs it"
    return chain


def origins(*stages: Stage) -> tuple[Origin, ...]:
    """The layers behind some stages, in order and once each."""
    nested = (flatten((stage,)) if isinstance(stage, Skip) else (stage,) for stage in stages)
    return tuple(dict.fromkeys(stage.origin for group in nested for stage in group))
