"""Gives each result within a network a place in a warp's strip of shared memory (kernels/network.cuh)."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Buffer, OnChip, Tensor
from rawfuse.plan.passes import Pass
from rawfuse.plan.program import first_gap
from rawfuse.plan.steps import Pending, Product, Reduce, tensors, with_tensors
from rawfuse.plan.tiles import QUAD, round_up

SHARED_BYTES = 227 << 10  # that a block may have


def pitch_for(width: int) -> int:
    """An odd number of vectors spreads neighbouring rows over the banks."""
    return round_up(width, 2 * QUAD) + QUAD


@dataclass(frozen=True)
class Strip:
    places: Mapping[Buffer, OnChip]
    rows: int
    values: int

    @classmethod
    def of(cls, passes: list[Pass], rows: int, fixed: Mapping[Buffer, OnChip], dense: Buffer | None = None) -> Self:
        """Places every result but the last. Nothing else overlaps a `fixed` place, and `dense` rows have no padding."""
        last_read = {tensor.buffer: at for at, each in enumerate(passes) for tensor, _ in each.reads()}
        places = dict(fixed)
        live: dict[Buffer, tuple[int, int]] = {}  # with the width and the pitch of each

        def spans(buffers: Iterable[Buffer]) -> set[tuple[int, int]]:
            return {(places[buffer].offset, rows * places[buffer].pitch) for buffer in buffers}

        reserved = spans(fixed)
        for at, each in enumerate(passes[:-1]):
            core, result, width = each.step.core, each.result.buffer, each.after.cols
            dying = [buffer for buffer in live if last_read.get(buffer, 0) <= at]
            if result not in fixed:
                pitch = width if result is dense else pitch_for(width)
                # A product has read all of its input before it stores anything.
                read_early = dying if isinstance(core, Product) else []
                free = set(read_early) - {tensor.buffer for tensor in tensors(each.chain)}
                taken = spans(live.keys() - free)
                # A value may also replace the one that it is computed from.
                twins = [buffer for buffer in dying if live[buffer] == (width, pitch) and not isinstance(core, Reduce)]
                offset = places[twins[0]].offset if twins else first_gap(rows * pitch, reserved | taken, QUAD)
                places[result], live[result] = OnChip(offset, pitch), (width, pitch)
            for buffer in dying:
                del live[buffer]
        return cls(places, rows, max((offset + length for offset, length in spans(places)), default=0))

    def holding(self, each: Pass) -> Pass:
        """The same pass, on tensors in their places."""

        def moved(tensor: Tensor) -> Tensor:
            place = self.places.get(tensor.buffer)
            return replace(tensor, buffer=place, element=Element.float32) if place else tensor

        pending = each.step.input
        pending = Pending(moved(pending.source), with_tensors(pending.chain, moved), pending.shape)
        step = replace(each.step, input=pending, tail=with_tensors(each.chain, moved))
        return replace(each, step=step, result=moved(each.result))
