"""The launches of a norm over groups, by how much of the chip one group needs."""

from dataclasses import dataclass

from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Argument, Divisor, Fill, Function, Kernel, Launch, reading
from rawfuse.plan.memory import FLOAT_BYTES, Address, Scratch, Tensor
from rawfuse.plan.schedule_reduce import measuring, schedule_reduce
from rawfuse.plan.steps import Chain, Measure, Normalise, Pending, flatten, normaliser_tensors, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, block_for, ceil_div, power_of_two, team_for, vector_width

_LARGEST_REGISTER_GROUP = 16384

# A large group's chunks. Three small blocks an SM keep memory busy while one of them waits for its group.
_CHUNK_THREADS = 128
_CHUNK_RESIDENT = 3
_CHUNK_REGISTER_VALUES = 128
_CHUNK_SHARED_VALUES = 128  # more would fit, but loads in flight need the L1 that it would take
_SHARED_BYTES_RESERVED = 2048  # a block's static variables, and the driver's kilobyte

_BOARD_ENTRY_BYTES = 16


@dataclass(frozen=True)
class _Holding:
    """How a team holds a chunk. Registers and shared memory are counted in vectors a thread."""

    team: int
    in_registers: int
    in_shared: int = 0
    resident: int = 1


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
    apply = kernel(_in_registers(4096, vector), "GIVEN", **dict(measure.normaliser))
    return [*schedule_reduce(pending, view, measuring(measure), target), apply]


def _parts(length: int, vector: int, holding: _Holding) -> int:
    return ceil_div(length, holding.team * vector * (holding.in_registers + holding.in_shared))


def _in_registers(length: int, vector: int) -> _Holding:
    team = team_for(length, vector, 16 if length <= 16 * WARP else 32)
    return _Holding(team, ceil_div(length, team * vector))


def _in_chunks(length: int, vector: int, formulas: int, target: Target) -> _Holding:
    """The fewest chunks that fit, all about the same size."""
    shared_bytes = target.shared_bytes_per_sm // _CHUNK_RESIDENT - _SHARED_BYTES_RESERVED
    most_shared = min(shared_bytes // (_CHUNK_THREADS * FLOAT_BYTES), _CHUNK_SHARED_VALUES) // vector
    # Formulas are unrolled over the registers. Many of them, or many scalar loads, would spill and compile slowly.
    most_registers = min(_CHUNK_REGISTER_VALUES // power_of_two(ceil_div(formulas, 3)) // vector, 64)
    vectors = ceil_div(length, _CHUNK_THREADS * vector)
    each = ceil_div(vectors, ceil_div(vectors, most_registers + most_shared))
    in_registers = min(each, most_registers)
    return _Holding(_CHUNK_THREADS, in_registers, each - in_registers, _CHUNK_RESIDENT)
