"""Hands a step to the scheduler of its core."""

from dataclasses import replace

from rawfuse.plan.launches import Launch
from rawfuse.plan.schedule.norm import schedule_norm
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.product import schedule_product
from rawfuse.plan.schedule.reduce import schedule_measure, schedule_reduce
from rawfuse.plan.steps import Measure, Normalise, Product, Reduce, Step, as_chain
from rawfuse.plan.target import Target


def schedule(step: Step, target: Target) -> list[Launch]:
    pending, core, result = step.input, step.core, step.result
    if isinstance(core, Measure):
        return schedule_measure(pending, core, target)
    assert result is not None
    match core:
        case None:
            return [schedule_map(replace(pending, chain=pending.chain + as_chain(step.tail)), result)]
        case Product():
            return schedule_product(pending, core, step.tail, result, target)
        case Normalise():
            return schedule_norm(pending, core, as_chain(step.tail), result, target)
        case Reduce():
            return schedule_reduce(pending, core, as_chain(step.tail), result, target)
