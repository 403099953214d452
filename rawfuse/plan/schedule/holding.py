"""How much of a group each thread keeps on the chip (kernels/holding.cuh), and so how many blocks a group needs."""

from dataclasses import dataclass

from rawfuse.plan.elements import Element
from rawfuse.plan.steps import Chain, Pending, weight_of
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import ceil_div, power_of_two


@dataclass(frozen=True)
class Budget:
    """The most that a block holds of a large group, in bytes a thread."""

    threads: int
    register_bytes: int
    shared_bytes: int
    resident: int  # blocks an SM


# Several blocks an SM keep memory busy while one waits for its group. More would fit in shared memory, but loads in
# flight need the L1 that it would take.
FEW_WARPS = Budget(threads=128, register_bytes=512, shared_bytes=512, resident=3)  # the faster with little arithmetic
MORE_WARPS = Budget(threads=256, register_bytes=256, shared_bytes=384, resident=2)


@dataclass(frozen=True)
class Holding:
    """Counted in vectors a thread."""

    held: int
    in_registers: int
    parts: int = 1
    resident: int = 1
    spare: Element | None = None  # what the rest is kept as

    @property
    def constants(self) -> dict[str, int | str]:
        spare = {"SPARE": self.spare.cuda} if self.spare else {}
        return {"IN_REGISTERS": self.in_registers, "RESIDENT": self.resident, **spare}

    def shared_bytes(self, threads: int, vector: int) -> int:
        return (self.held - self.in_registers) * threads * vector * self.spare.size if self.spare else 0


def in_registers(vectors: int) -> Holding:
    """Rounds up to 1, 2, 3, 4, 6, 8 and so on, so that few sizes need a new kernel."""
    step = max(power_of_two(vectors) // 4, 1)
    return Holding(vectors, ceil_div(vectors, step) * step)


def in_chunks(
    vectors: int, vector: int, pending: Pending, after: Chain, budget: Budget, reserved: int, target: Target
) -> Holding:
    """Cuts `vectors` a thread into the fewest parts that fit, all about the same size.

    `reserved` is the kernel's own shared memory.
    """
    real = pending.source.element.real
    spare = real if pending.chain else pending.source.element
    room = target.shared_bytes_per_sm // budget.resident - reserved - 1024  # the driver takes a kilobyte
    most_shared = max(min(room // budget.threads, budget.shared_bytes), 0) // (vector * spare.size)
    # Formulas are unrolled over the registers, the first chain twice. Too many of both would spill, and compile slowly.
    fewer = power_of_two(ceil_div(weight_of(pending.chain * 2 + after), 6))
    most_registers = max(budget.register_bytes // (vector * real.size * fewer), 1)
    held = ceil_div(vectors, ceil_div(vectors, most_registers + most_shared))
    registers = min(in_registers(held).in_registers, most_registers)
    return Holding(held, registers, ceil_div(vectors, held), budget.resident, spare if held > registers else None)
