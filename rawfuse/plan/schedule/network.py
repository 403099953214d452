"""Decides which runs of steps become one kernel, by a model of each way's time on an H100."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Launch
from rawfuse.plan.passes import runs_within_rows, works_within_rows
from rawfuse.plan.schedule.operands import pitch_in_place
from rawfuse.plan.schedule.shallow import is_shallow
from rawfuse.plan.schedule.short_network import ShortNetwork, short_networks
from rawfuse.plan.schedule.step import schedule
from rawfuse.plan.schedule.tall_network import TallNetwork, tall_networks
from rawfuse.plan.steps import Core, Product, Step, layers_of
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK, WIDEST_NETWORK, ceil_div

Network: TypeAlias = TallNetwork | ShortNetwork

_FEWEST_CORES = 2
_MANY_VALUES, _FEW_HALVES, _SHORT_ROW = 1 << 20, 32, 48
_MANY_TF32_WEIGHTS = 128 * 128  # from where cuBLAS measured faster
_DEEPEST_AFTER_FORMULAS = 64  # they are compiled for each value of a row

# Of a step on its own, in microseconds, fitted as in short_network.py. Choosing its tiling would take far longer.
_A_STEP, _MORE_THAN_FOUR_ROWS, _A_LATER_CORE = 2.2, 2.4, 2.2
_A_DEPTH, _A_ROW, _A_BYTE, _A_MULTIPLY_ADD = 0.0058, 6.7e-5, 3.2e-7, 9.2e-9


@dataclass(frozen=True)
class Choice:
    """Steps, with the network that runs them all or with none."""

    steps: Sequence[Step]
    network: Network | None = None

    def microseconds(self) -> float:
        return self.network.microseconds() if self.network else sum(map(_microseconds_alone, self.steps))

    def launches(self, target: Target) -> list[Launch]:
        if self.network:
            return [self.network.kernel().extended({}, {}, layers=layers_of(self.steps))]
        return [launch for step in self.steps for launch in schedule(step, target)]


def choose_networks(steps: Sequence[Step], target: Target) -> Iterator[Choice]:
    """Covers all the steps. Any that is in no network comes alone."""
    for run in runs_within_rows(steps, WIDEST_NETWORK):
        for choice in _whole_or_in_pieces(run, target):
            yield from [choice] if choice.network else (Choice([step]) for step in choice.steps)


def _whole_or_in_pieces(run: Sequence[Step], target: Target) -> list[Choice]:
    whole, pieces = _fastest(run, target), list(runs_within_rows(run, DEEPEST_TALL_NETWORK))
    if len(pieces) == 1 and not whole.network and len(run) > 2:  # it may have been too large
        pieces = list(runs_within_rows(run, DEEPEST_TALL_NETWORK, ceil_div(len(run), 2)))
    if len(pieces) == 1:
        return [whole]
    in_pieces = [choice for piece in pieces for choice in _whole_or_in_pieces(piece, target)]
    return in_pieces if sum(choice.microseconds() for choice in in_pieces) < whole.microseconds() else [whole]


def networks(steps: Sequence[Step], target: Target) -> list[Network]:
    """For one of the runs that `runs_within_rows` gives."""
    cores = [stage for step in steps for stage in step.stages if isinstance(stage, Core)]
    products = [core for core in cores if isinstance(core, Product)]
    if not (target.split_product and products and works_within_rows(steps[0], WIDEST_NETWORK)):
        return []
    if len(cores) >= _FEWEST_CORES:
        return [*tall_networks(steps, target), *short_networks(steps, target)]
    return list(tall_networks(steps, target)) if _is_tall_alone(steps) else []


def _is_tall_alone(steps: Sequence[Step]) -> bool:
    """Whether a single Linear is so narrow that handing tiles over, and packing for them, would be most of its time."""
    step, product = next((step, step.core) for step in steps if isinstance(step.core, Product))
    if math.prod(step.input.shape) < _MANY_VALUES or _is_shallow(step):
        return False
    if product.depth > (_DEEPEST_AFTER_FORMULAS if step.input.chain else DEEPEST_TALL_NETWORK):
        return False
    if product.element is Element.float32:
        many_weights = product.tf32 and product.depth * product.features > _MANY_TF32_WEIGHTS
        many_weights = many_weights and bool(pitch_in_place(step.input, product))
        return product.features <= DEEPEST_TALL_NETWORK and not many_weights
    # Halves need no packing, and a network stores them in parts of sectors.
    return product.features <= _FEW_HALVES and (product.depth < _SHORT_ROW or not pitch_in_place(step.input, product))


def _fastest(steps: Sequence[Step], target: Target) -> Choice:
    choices = sorted((Choice(steps, each) for each in [None, *networks(steps, target)]), key=Choice.microseconds)
    return next(choice for choice in choices if not choice.network or choice.network.fits)


def _is_shallow(step: Step) -> bool:
    return isinstance(step.core, Product) and is_shallow(step.core, step.tail)


def _microseconds_alone(step: Step) -> float:
    values, size = math.prod(step.input.shape), step.input.source.element.size
    time = _A_STEP + (values + math.prod(step.result.shape if step.result else ())) * size * _A_BYTE
    if isinstance(product := step.core, Product):
        rows, thirds = values // product.depth, 3 if size > 2 and not product.tf32 else 1
        time += (rows > 4) * _MORE_THAN_FOUR_ROWS
        if not _is_shallow(step):
            time += min(rows / 1024, 1) * product.depth * _A_DEPTH + rows * _A_ROW
            time += values * product.features * _A_MULTIPLY_ADD * thirds / 3
    return time + sum(isinstance(stage, Core) for stage in step.tail) * _A_LATER_CORE
