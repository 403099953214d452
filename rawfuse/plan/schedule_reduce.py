"""The launches of a reduction or a measurement: one kernel, and a second if the first leaves partial results."""

import math
from dataclasses import dataclass, field
from itertools import takewhile

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Argument, Divisor, Function, Kernel, Launch, reading
from rawfuse.plan.memory import Address, Form, Scratch, Stored, Tensor
from rawfuse.plan.steps import Chain, Measure, Origin, Pending, Reduce, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, ceil_div, power_of_two, round_up, vector_width

_THREADS = 256
_THREADS_WANTED_PER_SM = 4096  # a few waves, so that the last one is a small part of the work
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
        arguments |= {
            "running_mean": Tensor.of(running.mean),
            "running_var": Tensor.of(running.variance),
            "batches": Address(Stored(running.batches, Form.COUNTERS, repeats=running.mean.shape[0])),
            "momentum": -1.0 if running.momentum is None else running.momentum,
        }
    return Ending("Moments", (measure.origin,), {"TO_NORMALISERS": 1, "TRACK": running is not None}, arguments)


def schedule_reduce(pending: Pending, reduced: View, ending: Ending, target: Target) -> list[Launch]:
    """Reduces the columns of `reduced`."""
    outputs, length = reduced.rows, reduced.cols
    long_axes = [axis for axis, size in enumerate(reduced.sizes) if size > 1]
    run = math.prod(reduced.sizes[axis] for axis in takewhile(reduced.col_axes.__contains__, reversed(long_axes)))
    along = run > 1
    if along:
        vector = vector_width(length)
        teams_per_chunk, values_each, batch = outputs, vector, 32 // max(vector, 2)
        team = power_of_two(ceil_div(length, batch * vector))
        if run < WARP:  # a larger team would leave the run, and its neighbours would share no sector
            team = min(team, power_of_two(ceil_div(run, vector)))
        team = _THREADS if team >= _THREADS else min(team, WARP)
    else:
        vector = vector_width(outputs)
        teams_per_chunk, values_each, batch = outputs // vector, 1, 8 if vector == 4 else 16
        side_by_side = min(power_of_two(teams_per_chunk), 128 // vector)
        team = min(_THREADS // side_by_side, power_of_two(ceil_div(length, batch)))
    batch = min(batch, power_of_two(ceil_div(length, team * values_each)))

    round_length = team * values_each * batch
    wanted_chunks = ceil_div(target.sm_count * _THREADS_WANTED_PER_SM, teams_per_chunk * team)
    chunk_length = max(round_up(ceil_div(length, wanted_chunks), round_length), 4 * round_length)
    chunks = ceil_div(length, chunk_length)

    last = ending
    if chunks > 1:
        partials = ending.partials(chunks, outputs)
        last = Ending(ending.reduction, ending.layers[:1], {"TO_PARTIALS": 1}, {"partials": partials})
    first = _kernel(
        last,
        _Work(outputs, length, chunk_length, teams_per_chunk, team),
        {"ALONG": along, "VECTOR": vector, "BATCH": batch},
        functions=reading(pending, reduced if along else reduced.transposed(), vector),
        layers=origins(*pending.chain),
    )
    return [first, schedule_finish(partials, chunks, outputs, ending, target)] if chunks > 1 else [first]


def schedule_finish(partials: Address, chunks: int, outputs: int, ending: Ending, target: Target) -> Kernel:
    """Merges the `chunks` partial results of each output."""
    # Two sizes of team are enough, and keep a new batch size from needing a new kernel.
    team = _THREADS if chunks > 256 and outputs < target.sm_count * 16 else 8
    constants = {"ALONG": 0, "VECTOR": 1, "FROM_PARTIALS": 1}
    return _kernel(ending, _Work(outputs, chunks, chunks, outputs, team), constants, arguments={"partials": partials})


@dataclass(frozen=True)
class _Work:
    outputs: int
    length: int
    chunk_length: int
    teams_per_chunk: int
    team: int


def _kernel(
    ending: Ending,
    work: _Work,
    constants: dict[str, int],
    arguments: dict[str, Argument] | None = None,
    functions: dict[str, Function] | None = None,
    layers: tuple[Origin, ...] = (),
) -> Kernel:
    chunks = ceil_div(work.length, work.chunk_length)
    return Kernel(
        "reduce",
        blocks=ceil_div(chunks * work.teams_per_chunk * work.team, _THREADS),
        threads=_THREADS,
        constants={"REDUCTION": ending.reduction, "TEAM": work.team, **constants, **ending.constants},
        arguments={
            "outputs": work.outputs,
            "length": work.length,
            "chunks": chunks,
            "chunk_length": work.chunk_length,
            "teams_per_chunk": Divisor(work.teams_per_chunk),
            **(arguments or {}),
            **ending.arguments,
        },
        functions=(functions or {}) | ending.functions,
        layers=layers + ending.layers,
    )
