"""Decides which runs of steps become one kernel, by a model of each way's time on an H100."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rawfuse.plan.launches import Launch
from rawfuse.plan.passes import runs_within_rows, works_within_rows
from rawfuse.plan.schedule.short_network import WIDEST, ShortNetwork, short_networks
from rawfuse.plan.schedule.step import schedule
from rawfuse.plan.schedule.tall_network import TallNetwork, tall_networks
from rawfuse.plan.steps import Core, Product, Step, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK

Network: TypeAlias = TallNetwork | ShortNetwork

_FEWEST_CORES = 2
_MOST_TENSORS = 200  # that one kernel reads; with their descriptors they must fit in 32 KiB of arguments

# Of a step on its own, in microseconds.
_A_STEP, _A_LATER_CORE, _A_BYTE, _A_MULTIPLY_ADD = 4.0, 1.5, 4.5e-7, 1.2e-8


@dataclass(frozen=True)
class Choice:
    """Steps, with the network that runs them all or with none."""

    steps: Sequence[Step]
    network: Network | None = None

    def microseconds(self) -> float:
        return self.network.microseconds() if self.network else sum(map(_microseconds_alone, self.steps))

    def launches(self, target: Target) -> list[Launch]:
        if self.network:
            layers = origins(*(stage for step in self.steps for stage in step.stages))
            return [self.network.kernel().extended({}, {}, layers=layers)]
        return [launch for step in self.steps for launch in schedule(step, target)]


def choose_networks(steps: Sequence[Step], target: Target) -> Iterator[Choice]:
    """Covers all the steps. Any that is in no network comes alone."""
    for run in runs_within_rows(steps, WIDEST, _MOST_TENSORS):
        ways = [[_fastest(run, target)]]
        if len(pieces := list(runs_within_rows(run, DEEPEST_TALL_NETWORK, _MOST_TENSORS))) > 1:
            ways.append([_fastest(piece, target) for piece in pieces])
        for choice in min(ways, key=lambda way: sum(choice.microseconds() for choice in way)):
            yield from [choice] if choice.network else (Choice([step]) for step in choice.steps)


def networks(steps: Sequence[Step], target: Target) -> list[Network]:
    cores = [stage for step in steps for stage in step.stages if isinstance(stage, Core)]
    if not target.split_product or len(cores) < _FEWEST_CORES or not any(isinstance(core, Product) for core in cores):
        return []
    return (
        [*tall_networks(steps, target), *short_networks(steps, target)] if works_within_rows(steps[0], WIDEST) else []
    )


def _fastest(steps: Sequence[Step], target: Target) -> Choice:
    choices = sorted(
        [Choice(steps), *(Choice(steps, each) for each in networks(steps, target))], key=Choice.microseconds
    )
    return next(choice for choice in choices if not choice.network or choice.network.fits)


def _microseconds_alone(step: Step) -> float:
    values = math.prod(step.input.shape)
    moved = (values + math.prod(step.result.shape if step.result else ())) * step.input.source.element.size
    multiplying = values * step.core.features * _A_MULTIPLY_ADD if isinstance(step.core, Product) else 0
    later_cores = sum(isinstance(stage, Core) for stage in step.tail)
    return _A_STEP + later_cores * _A_LATER_CORE + moved * _A_BYTE + multiplying
