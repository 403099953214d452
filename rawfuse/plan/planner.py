"""The whole plan of one call: a pure function of the layers, the input's layout and the GPU."""

from dataclasses import dataclass

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer
from rawfuse.plan.fuse import Fuser
from rawfuse.plan.launches import Kernel, Launch
from rawfuse.plan.lower import lower, require_kernels
from rawfuse.plan.memory import Port, Tensor
from rawfuse.plan.program import Program
from rawfuse.plan.schedule_map import schedule_map
from rawfuse.plan.schedule_norm import schedule_norm
from rawfuse.plan.schedule_product import schedule_product
from rawfuse.plan.schedule_reduce import measuring, schedule_reduce, storing
from rawfuse.plan.steps import Measure, Normalise, Product, Reduce, Step, as_chain
from rawfuse.plan.target import Target


@dataclass(frozen=True)
class Plan:
    target: Target
    input_shape: Shape
    output_shape: Shape
    steps: tuple[tuple[Step, tuple[Launch, ...]], ...]
    program: Program

    @property
    def kernels(self) -> list[Kernel]:
        return [launch for launch in self.program.launches if isinstance(launch, Kernel)]


def plan(layer: Layer, source: Tensor | Shape, target: Target) -> Plan:
    """A shape stands for a dense, aligned input. Raises if some layer cannot take what it would get."""
    if not isinstance(source, Tensor):
        source = Tensor.dense(Port.INPUT, source)
    output_shape = layer.output_shape(source.shape)
    require_kernels(layer)
    fuser = Fuser(source)
    lower(layer, "", fuser)
    steps = tuple((step, tuple(_schedule(step, target))) for step in fuser.finish())
    program = Program.of(launch for _, launches in steps for launch in launches)
    return Plan(target, source.shape, output_shape, steps, program)


def _schedule(step: Step, target: Target) -> list[Launch]:
    pending, core, result = step.input, step.core, step.result
    if isinstance(core, Measure):
        return schedule_reduce(pending, core.view, measuring(core), target)
    assert result is not None
    match core:
        case None:
            return [schedule_map(pending, result)]
        case Product():
            return schedule_product(pending, core, step.tail, result, target)
        case Normalise():
            return schedule_norm(pending, core, as_chain(step.tail), result, target)
        case Reduce():
            return schedule_reduce(pending, core.view, storing(core, as_chain(step.tail), result), target)
