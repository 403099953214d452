"""How much of a group each thread keeps on the chip (kernels/normalise.cuh), and so how many parts a group has."""

from dataclasses import dataclass

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor
from rawfuse.plan.steps import Pending
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import ceil_div, coarsely

THREADS_PER_SM = 1024  # which leaves each 64 registers
ROOMY_THREADS_PER_SM = 768  # or 80
REGISTER_BYTES = 128  # a thread's values
LARGEST_CLUSTER = 8
_MOST_PARKED_BYTES = 196 << 10  # of an SM. More would fit, but loads in flight need the L1 that it would take.
_DEEPEST = 4


@dataclass(frozen=True)
class Budget:
    """The blocks of a norm whose groups are in many parts."""

    threads: int
    register_bytes: int
    resident: int  # blocks an SM


# The first has the most blocks to take turns, and the second parks the most.
BUDGETS = Budget(threads=128, register_bytes=256, resident=4), Budget(threads=256, register_bytes=192, resident=2)


@dataclass(frozen=True)
class Holding:
    vectors: int  # a thread
    resident: int
    parts: int = 1
    spare: Element | None = None  # what chunks are parked as, if they are
    depth: int = 0
    shared_bytes: int = 0

    @property
    def constants(self) -> dict[str, int | str]:
        return {
            "HELD": coarsely(self.vectors),
            "RESIDENT": self.resident,
            "CLUSTER": self.parts if self.parts > 1 and not self.spare else 0,
            "EXCHANGE": self.spare is not None,
            **({"SPARE": self.spare.cuda, "DEPTH": self.depth} if self.spare else {}),
        }

    @property
    def arguments(self) -> dict[str, Argument]:
        return {"held": self.vectors, "parts": Divisor(self.parts)}

    def load(self, target: Target) -> float:
        """A group's size, as a share of what the chip can park. From about a half on, blocks wait for each other."""
        return self.parts / (target.sm_count * self.resident * self.depth)


def largest_cluster(target: Target) -> int:
    return LARGEST_CLUSTER if target.capability >= 90 else 1


def in_registers(vectors: int, threads: int, parts: int = 1, roomy: bool = False) -> Holding:
    """`vectors` a thread, shared by a cluster of `parts` blocks. Fewer blocks share an SM if they are to be `roomy`."""
    each, threads_per_sm = ceil_div(vectors, parts), ROOMY_THREADS_PER_SM if roomy else THREADS_PER_SM
    return Holding(each, max(threads_per_sm // max(threads, 64), 1), ceil_div(vectors, each))


def parked(
    vectors: int, vector: int, threads: int, budget: Budget, pending: Pending, reserved: int, target: Target
) -> Holding:
    """Cuts `vectors` a thread into the fewest parts that fit, all about the same size.

    `reserved` is a block's other shared memory.
    """
    real = pending.source.element.real
    spare = real if pending.chain else pending.source.element
    each = ceil_div(vectors, ceil_div(vectors, budget.register_bytes // max(vector * real.size, 8)))
    chunk_bytes = coarsely(each) * threads * max(vector * spare.size, 4)
    reserved += 1024  # the driver's
    room = min(target.shared_bytes_per_sm, _MOST_PARKED_BYTES + budget.resident * reserved)
    resident = max(min(budget.resident, room // (chunk_bytes + reserved)), 1)
    depth = min((room // resident - reserved) // chunk_bytes, _DEEPEST)
    return Holding(each, resident, ceil_div(vectors, each), spare, depth, depth * chunk_bytes)
