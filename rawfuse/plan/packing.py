"""The split product's packed operands (kernels/split.cuh): where their parts lie, and the launches that make them."""

from dataclasses import dataclass

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Fill, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Buffer, Port, Tensor
from rawfuse.plan.steps import Origin, Pending
from rawfuse.plan.tiles import block_for, ceil_div, power_of_two, round_up, vector_width

BLOCK_DEPTH = 32
_ROW_SCALE_BYTES = 8
_DEAD_BYTE = 0xC0
FORMAT = {"BLOCK_DEPTH": BLOCK_DEPTH, "ROW_SCALE_BYTES": _ROW_SCALE_BYTES, "DEAD_BYTE": _DEAD_BYTE}

_LARGEST_TEAM = 512
_QUADS = 4


@dataclass(frozen=True)
class Packing:
    """One buffer holds the packed rows, then a scale for each row, then (for weights) a shift for each column."""

    rows: int
    depth: int

    @property
    def padded_depth(self) -> int:
        return round_up(self.depth, BLOCK_DEPTH)

    @property
    def scales_offset(self) -> int:
        return self.rows * self.padded_depth * 4

    @property
    def input_bytes(self) -> int:
        return self.scales_offset + round_up(self.rows * _ROW_SCALE_BYTES, 16)

    @property
    def weight_bytes(self) -> int:
        return self.input_bytes + self.padded_depth * 4

    def tensor_map(self, buffer: Buffer) -> TensorMap:
        return TensorMap(Address(buffer), self.rows, 2 * self.padded_depth)

    def scales(self, buffer: Buffer) -> Address:
        return Address(buffer, self.scales_offset)

    def shifts(self, buffer: Buffer) -> Address:
        return Address(buffer, self.input_bytes)

    def pack(
        self, pending: Pending, buffer: Buffer, shifts: Address, sign: int, layers: tuple[Origin, ...] = ()
    ) -> Kernel:
        quads = self.padded_depth // 4
        team = min(max(power_of_two(ceil_div(quads, _QUADS)), BLOCK_DEPTH // 4), _LARGEST_TEAM)
        threads, vector = block_for(team), vector_width(self.depth)
        return Kernel(
            "pack",
            blocks=ceil_div(self.rows * team, threads),
            threads=threads,
            constants={
                "TEAM": team,
                "QUADS": min(ceil_div(quads, team), _QUADS),
                "FITS": quads <= team * _QUADS,
                "DEPTH_VECTOR": vector,
                "SHIFT_SIGN": sign,
                **FORMAT,
            },
            arguments={
                "packed": Address(buffer),
                "scales": self.scales(buffer),
                "shifts": shifts,
                "rows": self.rows,
                "depth": self.depth,
            },
            functions=reading(pending, Frame(View.last_axis(pending.shape), vector)),
            layers=layers,
        )

    def pack_weights(self, element: Element) -> list[Launch]:
        """Launches whose input is the weights, and whose output has `weight_bytes`."""
        weight, shifts = Tensor.dense(Port.INPUT, (self.rows, self.depth), element), self.shifts(Port.OUTPUT)
        return [
            Fill(shifts, self.weight_bytes - shifts.offset, _DEAD_BYTE),
            Kernel("balance", self.rows, 256, FORMAT, {"weight": weight, "shifts": shifts, "depth": self.depth}),
            self.pack(Pending(weight, (), weight.shape), Port.OUTPUT, shifts, sign=-1),
        ]
