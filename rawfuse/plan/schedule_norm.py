"""The launches of a norm over groups, by how much of the chip one group needs."""

from dataclasses import dataclass

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Argument, Divisor, Fill, Function, Kernel, Launch, reading
from rawfuse.plan.memory import FLOAT_BYTES, WIDEST_VECTOR, Address, Scratch, Tensor
from rawfuse.plan.schedule_reduce import measuring, schedule_reduce
from rawfuse.plan.steps import Chain, Measure, Normalise, Pending, flatten, normaliser_tensors, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, block_for, ceil_div, power_of_two, team_for, vector_width

_LARGEST_REGISTER_GROUP = 16384
_SECOND_READ_CHUNK = 4096
_SHARED_BYTES_RESERVED = 2048  # a block's static variables, and the driver's kilobyte
_BOARD_ENTRY_BYTES = 16


@dataclass(frozen=True)
class _Holding:
    """How a team holds a chunk. Registers and shared memory are counted in vectors a thread."""

    team: int
    in_registers: int
    in_shared: int = 0
    resident: int = 1  # blocks an SM


# The most that a block holds of a large group, in single values. Several blocks an SM keep memory busy while one waits
# for its group. More would fit in shared memory, but loads in flight need the L1 that it would take.
_FEW_WARPS = _Holding(team=128, in_registers=128, in_shared=128, resident=3)  # the faster with little arithmetic
_MORE_WARPS = _Holding(team=256, in_registers=64, in_shared=96, resident=2)


def schedule_norm(pending: Pending, norm: Normalise, after: Chain, result: Tensor, target: Target) -> list[Launch]:
    view = View.of_groups(pending.shape, norm.groups)
    vector = vector_width(view.cols)

    def kernel(holding: _Holding, mode: str | None = None, **arguments: Argument) -> Kernel:
        parts = _parts(view.cols, vector, holding)
        threads = block_for(holding.team)
        blocks = ceil_div(view.rows * parts * holding.team, threads)
        return Kernel(
            "normalise",
            blocks=min(blocks, target.sm_count * holding.resident) if mode == "EXCHANGE" else blocks,
            threads=threads,
            constants={
                "VECTOR": vector,
                "TEAM": holding.team,
                "IN_REGISTERS": holding.in_registers,
                "IN_SHARED": holding.in_shared,
                "RESIDENT": holding.resident,
                "EXCHANGE": mode == "EXCHANGE",
                "GIVEN": mode == "GIVEN",
                "BOARD_ENTRY_BYTES": _BOARD_ENTRY_BYTES,
            },
            arguments={
                "result": result,
                "length": view.cols,
                "chunks": view.rows * parts,
                "parts": Divisor(parts),
                "eps": norm.eps,
                **arguments,
            },
            functions=reading(pending, view, vector) | {"after": Function(after, view, vector)},
            layers=origins(*pending.chain, norm, *after),
            shared_bytes=holding.in_shared * threads * vector * FLOAT_BYTES,
            cooperative=mode == "EXCHANGE",
        )

    if view.cols <= _LARGEST_REGISTER_GROUP:
        return [kernel(_in_registers(view.cols, vector))]
    formulas = len(list(flatten(pending.chain * 2 + after)))  # the first chain is compiled twice
    holding = _in_chunks(view.cols, vector, formulas, target)
    parts = _parts(view.cols, vector, holding)
    if parts == 1:
        return [kernel(holding)]
    if parts <= target.sm_count * holding.resident:
        nbytes = (1 + view.rows * parts) * _BOARD_ENTRY_BYTES
        board = Address(Scratch(nbytes))
        return [Fill(board, nbytes, 0xFF), kernel(holding, "EXCHANGE", board=board)]
    measure = Measure(norm.origin, view, norm.eps, normaliser_tensors((view.rows,)))
    apply = kernel(_in_registers(_SECOND_READ_CHUNK, vector), "GIVEN", **dict(measure.normaliser))
    return [*schedule_reduce(pending, view, measuring(measure), target), apply]


def _parts(length: int, vector: int, holding: _Holding) -> int:
    return ceil_div(length, holding.team * vector * (holding.in_registers + holding.in_shared))


def _in_registers(length: int, vector: int) -> _Holding:
    team = team_for(length, vector, 16 if length <= 16 * WARP else 32)
    return _Holding(team, ceil_div(length, team * vector))


def _in_chunks(length: int, vector: int, formulas: int, target: Target) -> _Holding:
    """The fewest chunks that fit, all about the same size."""
    budget = _FEW_WARPS if formulas <= 1 and vector == WIDEST_VECTOR else _MORE_WARPS
    shared_bytes = target.shared_bytes_per_sm // budget.resident - _SHARED_BYTES_RESERVED
    most_shared = min(shared_bytes // (budget.team * FLOAT_BYTES), budget.in_shared) // vector
    # Formulas are unrolled over the registers. Too many of both would spill, and compile slowly.
    most_registers = budget.in_registers // power_of_two(ceil_div(formulas, 6)) // vector
    vectors = ceil_div(length, budget.team * vector)
    each = ceil_div(vectors, ceil_div(vectors, most_registers + most_shared))
    in_registers = min(each, most_registers)
    return _Holding(budget.team, in_registers, each - in_registers, budget.resident)
