"""Launches in order, and the place of each piece of scratch in their one allocation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from rawfuse.plan.launches import Launch
from rawfuse.plan.memory import Scratch
from rawfuse.plan.tiles import round_up

_ALIGNMENT = 256  # what cuBLAS asks of its workspace; TMA asks less


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    offsets: Mapping[Scratch, int]

    @classmethod
    def of(cls, launches: Iterable[Launch]) -> Self:
        """Gives each piece the first gap that is free from its first launch to its last."""
        launches = tuple(launches)
        used = [[buffer for buffer in launch.buffers() if isinstance(buffer, Scratch)] for launch in launches]
        last_use = {piece: at for at, pieces in enumerate(used) for piece in pieces}
        offsets: dict[Scratch, int] = {}
        live: list[Scratch] = []
        for at, pieces in enumerate(used):
            for piece in pieces:
                if piece not in offsets:
                    offsets[piece] = first_gap(piece.nbytes, [(offsets[other], other.nbytes) for other in live])
                    live.append(piece)
            live = [piece for piece in live if last_use[piece] > at]
        return cls(launches, offsets)

    @property
    def scratch_bytes(self) -> int:
        return max((offset + piece.nbytes for piece, offset in self.offsets.items()), default=0)


def first_gap(size: int, taken: Iterable[tuple[int, int]], alignment: int = _ALIGNMENT) -> int:
    """`taken` has starts and lengths."""
    offset = 0
    for start, length in sorted(taken):
        if offset + size <= start:
            break
        offset = round_up(start + length, alignment)
    return offset
