"""The launches of a reduction or a measurement: one kernel, and a second if the first leaves partial results."""

import math
from dataclasses import dataclass, field, replace
from itertools import takewhile

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Argument, Divisor, Function, Kernel, Launch, reading
from rawfuse.plan.memory import Address, Form, Scratch, Stored, Tensor
from rawfuse.plan.steps import Chain, Measure, Origin, Pending, Reduce, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, ceil_div, power_of_two, round_up, vector_width

_THREADS = 256
_THREADS_WANTED_PER_SM = 4096  # a few waves, so that the last one is a small part of the work
_BATCH = {4: 8, 2: 16, 1: 16}  # by the vector's width
_ROW_SEGMENT = 128  # neighbouring outputs that a block takes, so that it reads whole lines
_PARTIAL_BYTES = {"Minimum": 4, "Moments": 32}


@dataclass(frozen=True)
class Ending:
    """A reduction, and what the kernel that completes it does with each answer."""

    reduction: str
    layers: tuple[Origin, ...]
    constants: dict[str, int | str]
    arguments: dict[str, Argument]
    functions: dict[str, Function] = field(default_factory=dict)

    def partials(self, chunks: int, outputs: int) -> Address:
        return Address(Scratch(chunks * outputs * _PARTIAL_BYTES[self.reduction]))


def storing(reduce: Reduce, after: Chain, result: Tensor) -> Ending:
    functions = {"after": Function(after, View.flat(result.shape), 1)}
    return Ending(reduce.reduction, origins(reduce, *after), {}, {"result": result}, functions)


def measuring(measure: Measure) -> Ending:
    arguments: dict[str, Argument] = {"eps": measure.eps, **dict(measure.normaliser)}
    if running := measure.running:
        channels = measure.view.rows
        arguments |= {
            "running_mean": Tensor.dense(Stored(running.mean, updated=True), (channels,)),
            "running_var": Tensor.dense(Stored(running.variance, updated=True), (channels,)),
            "batches": Address(Stored(running.batches, Form.COUNTERS, updated=True, repeats=channels)),
            "momentum": -1.0 if running.momentum is None else running.momentum,
        }
    return Ending("Moments", (measure.origin,), {"TO_NORMALISERS": 1, "TRACK": running is not None}, arguments)


@dataclass(frozen=True)
class _Teams:
    """How threads share a reduction. kernels/reduce.cu explains `along`."""

    size: int
    along: bool = False
    vector: int = 1
    batch: int = 1  # vectors that a thread loads at once

    def per_chunk(self, outputs: int) -> int:
        return outputs if self.along else outputs // self.vector

    @property
    def values_at_once(self) -> int:
        """Of each output."""
        return self.size * self.batch * (self.vector if self.along else 1)


def schedule_reduce(pending: Pending, reduced: View, ending: Ending, target: Target) -> list[Launch]:
    """Reduces the columns of `reduced`."""
    outputs, length = reduced.rows, reduced.cols
    run = _innermost_run(reduced, pending.source)
    teams = _teams_along(length, run) if run > 1 else _teams_across(length, outputs)
    wanted_chunks = ceil_div(target.sm_count * _THREADS_WANTED_PER_SM, teams.per_chunk(outputs) * teams.size)
    chunk_length = max(round_up(ceil_div(length, wanted_chunks), teams.values_at_once), 4 * teams.values_at_once)
    chunks = ceil_div(length, chunk_length)

    finish: list[Launch] = []
    if chunks > 1:
        partials = ending.partials(chunks, outputs)
        finish.append(schedule_finish(partials, chunks, outputs, ending, target))
        ending = Ending(ending.reduction, ending.layers[:1], {"TO_PARTIALS": 1}, {"partials": partials})
    kernel = _kernel(teams, outputs, length, chunk_length, ending)
    reads = reading(pending, reduced if teams.along else reduced.transposed(), teams.vector)
    layers = (*origins(*pending.chain), *kernel.layers)
    return [replace(kernel, functions={**reads, **kernel.functions}, layers=layers), *finish]


def schedule_finish(partials: Address, chunks: int, outputs: int, ending: Ending, target: Target) -> Kernel:
    """Merges the `chunks` partial results of each output."""
    # Two sizes of team are enough, and keep a new batch size from needing a new kernel.
    teams = _Teams(_THREADS if chunks > _THREADS and outputs < target.sm_count * 16 else 8)
    constants, arguments = ending.constants | {"FROM_PARTIALS": 1}, ending.arguments | {"partials": partials}
    return _kernel(teams, outputs, chunks, chunks, replace(ending, constants=constants, arguments=arguments))


def _innermost_run(reduced: View, source: Tensor) -> int:
    """How many values of one output follow each other in memory."""
    sizes, strides = reduced.sizes, reduced.strides(source)
    long_axes = [axis for axis in reversed(range(len(sizes))) if sizes[axis] > 1]
    inner_first = sorted(long_axes, key=lambda axis: abs(strides[axis]) or math.inf)
    return math.prod(sizes[axis] for axis in takewhile(lambda axis: axis in reduced.col_axes, inner_first))


def _teams_along(length: int, run: int) -> _Teams:
    vector = vector_width(run)
    size = power_of_two(ceil_div(length, _BATCH[vector] * vector))
    if run < WARP:  # a larger team would leave the run, and its neighbours would share no sector
        size = min(size, power_of_two(run // vector))
    size = _THREADS if size >= _THREADS else min(size, WARP)
    return _Teams(size, True, vector, min(_BATCH[vector], power_of_two(ceil_div(length, size * vector))))


def _teams_across(length: int, outputs: int) -> _Teams:
    vector = vector_width(outputs)
    side_by_side = min(power_of_two(outputs // vector), _ROW_SEGMENT // vector)
    size = min(_THREADS // side_by_side, power_of_two(ceil_div(length, _BATCH[vector])))
    return _Teams(size, False, vector, min(_BATCH[vector], power_of_two(ceil_div(length, size))))


def _kernel(teams: _Teams, outputs: int, length: int, chunk_length: int, ending: Ending) -> Kernel:
    chunks = ceil_div(length, chunk_length)
    return Kernel(
        "reduce",
        blocks=ceil_div(chunks * teams.per_chunk(outputs) * teams.size, _THREADS),
        threads=_THREADS,
        constants={
            "REDUCTION": ending.reduction,
            "TEAM": teams.size,
            "ALONG": teams.along,
            "VECTOR": teams.vector,
            "BATCH": teams.batch,
            "PARTIAL_BYTES": _PARTIAL_BYTES[ending.reduction],
            **ending.constants,
        },
        arguments={
            "outputs": outputs,
            "length": length,
            "chunks": chunks,
            "chunk_length": chunk_length,
            "teams_per_chunk": Divisor(teams.per_chunk(outputs)),
            **ending.arguments,
        },
        functions=ending.functions,
        layers=ending.layers,
    )
