"""The whole plan of one call: a pure function of the layers, the input's layout and the GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer
from rawfuse.plan.elements import Element
from rawfuse.plan.fuse import Fuser
from rawfuse.plan.launches import Kernel, Launch
from rawfuse.plan.lower import lower, require_kernels
from rawfuse.plan.memory import Address, MaskKey, Port, Stored, Tensor
from rawfuse.plan.program import Program
from rawfuse.plan.schedule import Choice, choose_networks
from rawfuse.plan.steps import Step
from rawfuse.plan.target import Target


@dataclass(frozen=True)
class Plan:
    target: Target
    input: Tensor
    output: Tensor
    steps: tuple[tuple[Sequence[Step], tuple[Launch, ...]], ...]  # the steps of a network count as one
    program: Program

    @property
    def kernels(self) -> list[Kernel]:
        return [launch for launch in self.program.launches if isinstance(launch, Kernel)]


def plan(layer: Layer, source: Tensor | Shape, target: Target, tf32: bool = False) -> Plan:
    """A shape stands for a dense, aligned float32 input. Raises if some layer cannot take what it would get."""
    if not isinstance(source, Tensor):
        source = Tensor.dense(Port.INPUT, source, Element.float32)
    layer.output_shape(source.shape)
    require_kernels(layer)
    fuser = Fuser(source, tf32)
    lower(layer, "", fuser)
    fused, output = fuser.finish(Element.int64 if layer.gives_indices else source.element)
    drawn: set[MaskKey] = set()

    def launches_of(choice: Choice) -> Iterator[Launch]:
        for launch in choice.launches(target):
            for key in launch.buffers():
                if isinstance(key, MaskKey) and key not in drawn:
                    drawn.add(key)
                    yield _draw(key)
            yield replace(launch, element=source.element) if isinstance(launch, Kernel) else launch

    steps = tuple((choice.steps, tuple(launches_of(choice))) for choice in choose_networks(fused, target))
    return Plan(target, source, output, steps, Program.of(launch for _, launches in steps for launch in launches))


def _draw(key: MaskKey) -> Kernel:
    generator = Address(Stored(key.generator, Element.int64, updated=True))
    return Kernel("draw", 1, 1, {}, {"generator": generator, "key": Tensor.dense(key, (), Element.int64)})
