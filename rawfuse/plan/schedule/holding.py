"""How much of a group each thread keeps on the chip (kernels/normalise.cuh), and so how many parts a group has."""

from dataclasses import dataclass
from typing import Self

from rawfuse.plan.addressing import Frame, Lanes
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Chain, Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import WARP, ceil_div, coarsely, power_of_two

_THREADS_PER_SM = 1024  # which leaves each 64 registers
_ROOMY_THREADS_PER_SM = 768  # or 80
_REGISTER_BYTES = 128  # a thread's values
_MOST_PARKED_BYTES = 196 << 10  # of an SM. More would fit, but loads in flight need the L1 that it would take.
_DEEPEST = 4
_MOST_VECTORS = 32
_AT_ONCE = 16
_BOARD_AT_ONCE = 2


@dataclass(frozen=True)
class Budget:
    """The blocks of a norm whose groups are in parts."""

    threads: int
    register_bytes: int
    resident: int  # blocks an SM


WIDE = Budget(threads=128, register_bytes=256, resident=3)
PACKED = Budget(threads=128, register_bytes=128, resident=5)


@dataclass(frozen=True)
class Keeping:
    """The form of the vectors that a thread keeps."""

    vector: int
    element: Element

    @classmethod
    def of(cls, pending: Pending, frame: Frame) -> Self:
        as_stored = not pending.chain and frame.vector > 1 and frame.access(pending.source).lanes is Lanes.adjacent
        return cls(frame.vector, pending.source.element if as_stored else pending.source.element.real)

    @property
    def nbytes(self) -> int:
        return self.vector * self.element.size

    @property
    def budget(self) -> Budget:
        return WIDE if self.element is self.element.real else PACKED

    def most(self, register_bytes: int | None = None) -> int:
        return min((register_bytes or _REGISTER_BYTES) // self.nbytes, _MOST_VECTORS)


@dataclass(frozen=True)
class Holding:
    keeping: Keeping
    threads: int  # of a block
    vectors: int  # a thread
    resident: int
    parts: int = 1
    depth: int = 0  # chunks that a block parks

    @classmethod
    def in_registers(cls, keeping: Keeping, threads: int, vectors: int, roomy: bool = False) -> Self:
        """Fewer blocks share an SM if they are to be `roomy`."""
        threads_per_sm = _ROOMY_THREADS_PER_SM if roomy else _THREADS_PER_SM
        return cls(keeping, threads, vectors, max(threads_per_sm // max(threads, 2 * WARP), 1))

    @classmethod
    def parked(cls, keeping: Keeping, threads: int, vectors: int, reserved: int, target: Target) -> Self:
        """Cuts `vectors` a thread into the fewest parts that fit. `reserved` is a block's other shared memory."""
        budget, reserved = keeping.budget, reserved + 1024  # the driver takes a kilobyte
        each = ceil_div(vectors, ceil_div(vectors, keeping.most(budget.register_bytes)))
        chunk_bytes, resident = coarsely(each) * threads * keeping.nbytes, budget.resident * budget.threads // threads
        room = min(target.shared_bytes_per_sm, _MOST_PARKED_BYTES + resident * reserved)
        resident = max(min(resident, room // (2 * chunk_bytes + reserved)), 1)
        depth = min((room // resident - reserved) // chunk_bytes, _DEEPEST)
        return cls(keeping, threads, each, resident, ceil_div(vectors, each), depth)

    def load(self, target: Target) -> float:
        """A group's size, as a share of what the chip can park. From about a half on, blocks wait for each other."""
        return self.parts / (target.sm_count * self.resident * self.depth)

    def kernel(self, name: str, groups: int, pending: Pending, after: Chain, result: Tensor, frame: Frame) -> Kernel:
        """What the kernels share, for blocks that have parts of `groups` groups each."""
        kept = self.keeping.element
        constants: dict[str, int | str] = {
            "VECTOR": frame.vector,
            "HELD": coarsely(self.vectors),
            "KEPT": kept.cuda,
            "AS_STORED": kept is not kept.real,
            "RESIDENT": self.resident,
            "EXCHANGE": self.depth > 0,
            "GIVEN": 0,
            "WRITTEN_AT_ONCE": _AT_ONCE,
        }
        if self.depth:
            team = power_of_two(ceil_div(self.parts, _BOARD_AT_ONCE))
            team = self.threads if team > WARP else team if groups > 1 else WARP
            constants |= {"DEPTH": self.depth, "BOARD_TEAM": team, "BOARD_AT_ONCE": _BOARD_AT_ONCE}
        arguments: dict[str, Argument] = {"held": self.vectors, "parts": Divisor(self.parts)}
        functions = {
            **reading(pending, frame),
            "after": Function(after, frame),
            "source_at": Function(pending.source, frame, locates=True),
            "result_at": Function(result, frame, locates=True),
        }
        shared_bytes = self.depth * coarsely(self.vectors) * self.threads * self.keeping.nbytes
        return Kernel(name, 0, self.threads, constants, arguments, functions, shared_bytes=shared_bytes)
