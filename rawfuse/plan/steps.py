"""The stages that layers are lowered to, and the steps they fuse into: a core, formulas before it, and a tail."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

from rawfuse.layers.arrays import Shape
from rawfuse.layers.parameter import Parameter
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Axes, Split, Stored, Tensor

_NORMALISER_FIELDS = ("scale", "centre", "gain", "offset")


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
    operands: tuple[tuple[str, int | float | Tensor], ...] = ()
    length: int = 1  # as Elementwise's


@dataclass(frozen=True)
class Fork:
    """first(x) `operator` second(x), in registers."""

    origin: Origin
    operator: Literal["+", "*"]
    first: "Chain"
    second: "Chain"


Pointwise: TypeAlias = Formula | Fork
Chain: TypeAlias = tuple[Pointwise, ...]


@dataclass(frozen=True)
class Branch:
    """chain(x @ weight.T). The stages that follow add the bias; the product only needs its size."""

    origin: Origin
    weight: Parameter
    bias: Parameter | None
    chain: Chain = ()


@dataclass(frozen=True)
class Product:
    """One branch with no chain, or two of one shape, multiplied together. Weights are cast to `element`.

    Two branches are computed as one product, with the second's weights stacked below the first's.
    """

    origin: Origin
    branches: tuple[Branch, ...]
    element: Element
    tf32: bool

    @property
    def cols(self) -> int:
        """Of the result."""
        return self.branches[0].weight.shape[0]

    @property
    def features(self) -> int:
        """The rows of the stacked weights."""
        return self.cols * len(self.branches)

    @property
    def depth(self) -> int:
        return self.branches[0].weight.shape[1]

    @property
    def layers(self) -> tuple[Origin, ...]:
        """Those that multiply."""
        return tuple(branch.origin for branch in self.branches)

    def weights(self, aligned: bool = True) -> Tensor:
        first, *below = (branch.weight for branch in self.branches)
        padding = -self.depth % self.element.widest_vector if aligned else 0
        stored = Stored(first, self.element, below=next(iter(below), None), padding=padding)
        return Tensor(stored, (self.features, self.depth), (self.depth + padding, 1), self.element)

    def biases(self) -> Tensor | None:
        """Stacked like the weights, if every branch has one."""
        biases = [branch.bias for branch in self.branches if branch.bias]
        if len(biases) < len(self.branches):
            return None
        stored = Stored(biases[0], Element.float32, below=next(iter(biases[1:]), None))
        return Tensor.dense(stored, (self.features,), Element.float32)


@dataclass(frozen=True)
class Reduce:
    """Reduces `axes` out of `rank`, counted after any split. `reduction` names a struct in the kernels."""

    origin: Origin
    reduction: str
    axes: Axes
    rank: int
    split: Split | None = None


@dataclass(frozen=True)
class Running:
    """Statistics to update. With a count of batches and no momentum, they are plain averages."""

    mean: Parameter
    variance: Parameter
    batches: Parameter | None
    momentum: float | None


@dataclass(frozen=True)
class Normalise:
    """Normalises over `axes`, counted after any split. `statistic` names a struct in kernels/statistics.cuh."""

    origin: Origin
    statistic: str
    axes: Axes
    eps: float = 0.0
    split: Split | None = None
    running: Running | None = None

    @property
    def method(self) -> str:
        """Of the kernels' Normaliser."""
        return "exponential" if self.statistic == "Softmax" else "linear"


@dataclass(frozen=True)
class Measure:
    """The first half of a norm that reads twice: lets the values pass, and writes each group's Normaliser."""

    norm: Normalise
    normaliser: tuple[tuple[str, Tensor], ...]

    @classmethod
    def of(cls, norm: Normalise, shape: Shape, real: Element, order: Axes | None = None) -> Self:
        groups = kept_shape(shape, norm.axes)
        return cls(norm, tuple((field, Tensor.scratch(groups, real, order)) for field in _NORMALISER_FIELDS))

    @property
    def origin(self) -> Origin:
        return self.norm.origin

    @property
    def shape(self) -> Shape:
        """Of the groups, with the axes within one kept."""
        return self.normaliser[0][1].shape

    @property
    def second_half(self) -> Formula:
        body = f"return Normaliser{{{', '.join(_NORMALISER_FIELDS)}}}.{self.norm.method}(x);"
        return Formula(self.origin, body, self.normaliser)


Core: TypeAlias = Product | Normalise | Reduce | Measure
Stage: TypeAlias = Pointwise | Core


@dataclass(frozen=True)
class Pending:
    """chain(source), of `shape`, computed by whichever kernel reads it."""

    source: Tensor
    chain: Chain
    shape: Shape

    def split(self, split: Split | None) -> "Pending":
        if split is None:
            return self
        chain = with_tensors(self.chain, lambda tensor: tensor.split(self.shape, split))
        return Pending(self.source.split(self.shape, split), chain, split.of(self.shape))


@dataclass(frozen=True)
class Step:
    """With no core a step stores tail(input). One whose core is a Measure has no result."""

    input: Pending
    core: Core | None
    tail: tuple[Stage, ...]
    result: Tensor | None
    cut: str = ""  # why the next layer is not in this step

    @property
    def stages(self) -> tuple[Stage, ...]:
        return (*self.input.chain, *([self.core] if self.core else []), *self.tail)


def kept_shape(shape: Shape, axes: Axes) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def flatten(chain: Chain) -> Iterator[Pointwise]:
    for stage in chain:
        if isinstance(stage, Fork):
            yield from flatten(stage.first + stage.second)
        yield stage


def tensors(chain: Chain) -> Iterator[Tensor]:
    for stage in flatten(chain):
        if isinstance(stage, Formula):
            yield from (operand for _, operand in stage.operands if isinstance(operand, Tensor))


def with_tensors(chain: Chain, change: Callable[[Tensor], Tensor]) -> Chain:
    def changed(stage: Pointwise) -> Pointwise:
        if isinstance(stage, Fork):
            return replace(stage, first=with_tensors(stage.first, change), second=with_tensors(stage.second, change))
        operands = ((name, change(each) if isinstance(each, Tensor) else each) for name, each in stage.operands)
        return replace(stage, operands=tuple(operands))

    return tuple(map(changed, chain))


def split_tail(tail: tuple[Stage, ...]) -> tuple[Chain, Core | None, tuple[Stage, ...]]:
    """The pointwise stages at the front, the stage that ends them, and the rest."""
    chain: list[Pointwise] = []
    for stage in tail:
        if not isinstance(stage, Pointwise):
            return tuple(chain), stage, tail[len(chain) + 1 :]
        chain.append(stage)
    return tuple(chain), None, ()


def as_chain(tail: tuple[Stage, ...]) -> Chain:
    chain, core, _ = split_tail(tail)
    assert core is None, f"{core} was fused where no kernel runs it"
    return chain


def origins(*stages: Stage) -> tuple[Origin, ...]:
    """The layers behind some stages, in order and once each."""
    found: list[Origin] = []
    for stage in stages:
        if isinstance(stage, Fork):
            found += origins(*stage.first, *stage.second)
        for branch in stage.branches if isinstance(stage, Product) else ():
            found += [branch.origin, *origins(*branch.chain)]
        found.append(stage.origin)
    return tuple(dict.fromkeys(found))


def layers_of(steps: Iterable[Step]) -> tuple[Origin, ...]:
    return origins(*(stage for step in steps for stage in step.stages))
