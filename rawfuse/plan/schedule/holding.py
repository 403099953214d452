"""How much of a group each thread keeps on the chip (kernels/normalise.cuh), and so how many parts a group has."""

from dataclasses import dataclass
from typing import Self

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.schedule.grouping import Grouping
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, ceil_div, coarsely

PARKING_THREADS = 128  # small blocks, so that an SM has several to take turns
_THREADS_PER_SM = 1024  # which leaves each 64 registers
_ROOMY_THREADS_PER_SM = 768  # or 80
_REGISTER_BYTES = 128  # of values that a thread with 64 registers keeps
_MOST_VECTORS = 32  # loops over them are unrolled
_MOST_PARKED_BYTES = 196 << 10  # of an SM. More would fit, but loads in flight need the L1 that it would take.
_TINY_BATCH, _MANY_GROUPS = 24, 1 << 16  # spare room is loaded too, which tells beyond both
_DEEPEST = 4
_PARTS_A_THREAD = 8  # that it merges for the board
_DRIVER_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Parking:
    """The size of the chunks that blocks park. Larger ones cost less to measure, but fewer blocks fit."""

    register_bytes: int  # a thread
    resident: int  # blocks an SM


SMALL_CHUNKS, LARGE_CHUNKS = Parking(128, 5), Parking(256, 3)


@dataclass(frozen=True)
class Keeping:
    """The form of the vectors that a thread keeps (kernels/held.cuh)."""

    vector: int
    element: Element
    spans_batch: bool  # so a thread has room for the most vectors, whatever it needs, to save compiling

    @classmethod
    def of(cls, pending: Pending, frame: Frame, grouping: Grouping) -> Self:
        as_stored = not pending.chain and frame.vector > 1 and frame.access(pending.source).lanes is Lanes.adjacent
        element = pending.source.element if as_stored else pending.source.element.real
        room_would_cost = grouping.group_size <= _TINY_BATCH and grouping.groups >= _MANY_GROUPS
        return cls(frame.vector, element, grouping.spans_batch and not room_would_cost)

    @property
    def nbytes(self) -> int:
        return self.vector * self.element.size

    @property
    def packed(self) -> bool:
        return self.element is not self.element.real

    def most(self, register_bytes: int = _REGISTER_BYTES) -> int:
        return min(register_bytes // self.nbytes, _MOST_VECTORS)

    def room(self, vectors: int, register_bytes: int = _REGISTER_BYTES) -> int:
        return max(coarsely(vectors), self.most(register_bytes) if self.spans_batch else 0)


@dataclass(frozen=True)
class Holding:
    keeping: Keeping
    threads: int  # of a block
    vectors: int  # a thread
    room: int  # for vectors
    resident: int  # blocks an SM
    parts: int = 1
    depth: int = 0  # chunks that a block parks

    @classmethod
    def in_registers(cls, keeping: Keeping, threads: int, vectors: int, roomy: bool = False) -> Self:
        """Fewer blocks share an SM if they are to be `roomy`."""
        threads_per_sm = _ROOMY_THREADS_PER_SM if roomy else _THREADS_PER_SM
        return cls(keeping, threads, vectors, keeping.room(vectors), max(threads_per_sm // max(threads, 2 * WARP), 1))

    @classmethod
    def parked(
        cls, keeping: Keeping, threads: int, vectors: int, parking: Parking, reserved: int, target: Target
    ) -> Self:
        """Cuts `vectors` a thread into the fewest parts that fit. `reserved` is a block's other shared memory."""
        each = ceil_div(vectors, ceil_div(vectors, keeping.most(parking.register_bytes)))
        room = keeping.room(each, parking.register_bytes)
        chunk_bytes, reserved = room * threads * keeping.nbytes, reserved + _DRIVER_SHARED_BYTES
        resident = parking.resident * PARKING_THREADS // max(threads, 2 * WARP)
        shared = min(target.shared_bytes_per_sm, _MOST_PARKED_BYTES + resident * reserved)
        resident = max(min(resident, shared // (2 * chunk_bytes + reserved)), 1)
        depth = min((shared // resident - reserved) // chunk_bytes, _DEEPEST)
        return cls(keeping, threads, each, room, resident, ceil_div(vectors, each), depth)

    def load(self, target: Target) -> float:
        """A group's size, as a share of what the chip can park."""
        return self.parts / (target.sm_count * self.resident * self.depth)

    def seldom_waits(self, target: Target) -> bool:
        return self.load(target) <= 0.5

    def _board_team(self, groups: int) -> int:
        teams = (2, 8, WARP) if groups > 1 else (WARP,)
        return next((team for team in teams if self.parts <= team * _PARTS_A_THREAD), self.threads)

    def fits(self, groups: int, target: Target) -> bool:
        """Whether the chip can hold all the parts of `groups` neighbours at once. Otherwise it would wait for ever.

        A block has a chunk in registers as well as those that it parks, but may stop to publish with only one.
        """
        if not self.depth:
            return True
        blocks, publishers = target.sm_count * self.resident, ceil_div(groups, self.threads // self._board_team(groups))
        return self.parts <= max(blocks, (blocks - publishers) * (self.depth + 1))

    def kernel(
        self, name: str, chunks: int, groups: int, pending: Pending, after: Chain, result: Tensor, frame: Frame
    ) -> Kernel:
        """What the norms' kernels share. Each chunk has a part of `groups` groups."""
        constants: dict[str, int | str] = {
            "VECTOR": frame.vector,
            "HELD": self.room,
            "KEPT": self.keeping.element.cuda,
            "AS_STORED": self.keeping.packed,
            "RESIDENT": self.resident,
            "EXCHANGE": self.depth > 0,
            **({"DEPTH": self.depth, "BOARD_TEAM": self._board_team(groups)} if self.depth else {}),
        }
        arguments: dict[str, Argument] = {"chunks": chunks, "held": self.vectors, "parts": Divisor(self.parts)}
        functions = {
            **reading(pending, frame),
            "after": Function(after, frame),
            "source_at": Function(pending.source, frame, locates=True),
            "result_at": Function(result, frame, locates=True),
        }
        shared_bytes = self.depth * self.room * self.threads * self.keeping.nbytes
        return Kernel(name, chunks, self.threads, constants, arguments, functions, shared_bytes=shared_bytes)
