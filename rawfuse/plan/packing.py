"""The operands of kernels/product.cu: their form, where their parts lie, and the launches that pack them."""

from dataclasses import dataclass
from typing import Self

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Fill, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Buffer, Tensor, Port
from rawfuse.plan.steps import Origin, Pending, Product
from rawfuse.plan.tiles import QUAD, block_for, ceil_div, power_of_two, round_up, vector_width

LINE_HALVES = 64
_ROW_SCALE_BYTES = 8
_DEAD_BYTE = 0xC0

_SHALLOW_DEPTH = 256  # up to here the tensor cores' truncation would be most of the error, so runs are halved
_LARGEST_TEAM = 1024
_QUADS = 4


@dataclass(frozen=True)
class Form:
    """Rows of `depth` values, each as one or two 16-bit `halves`. Float32 values are `scaled` (kernels/split.cuh)."""

    depth: int
    halves: int
    scaled: bool = True

    @classmethod
    def of(cls, product: Product) -> Self:
        scaled = product.element is Element.float32
        return cls(product.depth, 2 if scaled and not product.tf32 else 1, scaled)

    @property
    def products(self) -> int:
        return 2 * self.halves - 1

    @property
    def block_depth(self) -> int:
        """The values of K in a stage."""
        return LINE_HALVES // self.halves

    @property
    def padded_depth(self) -> int:
        return round_up(self.depth, self.block_depth)

    @property
    def run(self) -> int:
        """The stages that are multiplied at once."""
        return self.halves if self.depth > _SHALLOW_DEPTH else 1

    @property
    def stages_a_flush(self) -> int:
        """After which the error of one running sum could pass what is promised, or show in 16 bits."""
        return (2048 if self.halves == 2 else 8192 if self.scaled else 32768) // self.block_depth

    @property
    def constants(self) -> dict[str, int]:
        scales = {"ROW_SCALE_BYTES": _ROW_SCALE_BYTES, "DEAD_BYTE": _DEAD_BYTE}
        return {"LOW_PARTS": self.halves == 2, "SCALED": self.scaled, **(scales if self.scaled else {})}


@dataclass(frozen=True)
class Packing:
    """One buffer holds the packed rows, then a scale for each row, then (for weights) a shift for each column."""

    rows: int
    form: Form

    @property
    def row_halves(self) -> int:
        return self.form.padded_depth * self.form.halves

    @property
    def scales_offset(self) -> int:
        return self.rows * self.row_halves * 2

    @property
    def input_bytes(self) -> int:
        return self.scales_offset + round_up(self.rows * _ROW_SCALE_BYTES, 16)

    @property
    def weight_bytes(self) -> int:
        return self.input_bytes + self.form.padded_depth * 4

    def tensor_map(self, buffer: Buffer, box_rows: int) -> TensorMap:
        return TensorMap(Address(buffer), self.rows, self.row_halves, self.row_halves, box_rows)

    def scales(self, buffer: Buffer) -> Address:
        return Address(buffer, self.scales_offset)

    def shifts(self, buffer: Buffer) -> Address:
        return Address(buffer, self.input_bytes)

    def pack(
        self, pending: Pending, buffer: Buffer, shifts: Address, sign: int, layers: tuple[Origin, ...] = ()
    ) -> Kernel:
        quads = self.form.padded_depth // QUAD
        team = min(max(power_of_two(ceil_div(quads, _QUADS)), self.form.block_depth // QUAD), _LARGEST_TEAM)
        threads, vector = block_for(team), vector_width(self.form.depth)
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
                **self.form.constants,
            },
            arguments={
                "packed": Address(buffer),
                "scales": self.scales(buffer),
                "shifts": shifts,
                "rows": self.rows,
                "depth": self.form.depth,
            },
            functions=reading(pending, Frame(View.last_axis(pending.shape), vector)),
            layers=layers,
        )

    def pack_weights(self) -> list[Launch]:
        """Launches whose input is the weights, with aligned rows, and whose output has `weight_bytes`."""
        depth, pitch, shifts = self.form.depth, round_up(self.form.depth, QUAD), self.shifts(Port.OUTPUT)
        weight = Tensor(Port.INPUT, (self.rows, depth), (pitch, 1), Element.float32)
        arguments: dict[str, Argument] = {"weight": weight, "shifts": shifts, "depth": depth, "pitch": pitch}
        return [
            Fill(shifts, self.weight_bytes - shifts.offset, _DEAD_BYTE),
            Kernel("balance", self.rows, 256, self.form.constants, arguments),
            self.pack(Pending(weight, (), weight.shape), Port.OUTPUT, shifts, sign=-1),
        ]
