"""The operands of kernels/product.cu: their form, where their parts lie, and the launches that pack them."""

from dataclasses import dataclass

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Fill, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Buffer, Port, Tensor
from rawfuse.plan.steps import Pending
from rawfuse.plan.tiles import QUAD, block_for, ceil_div, power_of_two, round_up, vector_width

LINE_HALVES = 64
ROW_SCALE_BYTES = 8

_SHALLOW_DEPTH = 256  # up to here the tensor cores' truncation would be most of the error, so runs are halved
_LARGEST_TEAM = 1024
_QUADS = 4


@dataclass(frozen=True)
class Form:
    """Rows of `depth` values, each as one or two 16-bit `halves`. Float32 values are `scaled` (kernels/split.cuh).

    With `raw_input` only the weights are packed, and the product splits the input as it reads it.
    """

    depth: int
    halves: int
    scaled: bool = True
    raw_input: bool = False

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
        return self.halves if self.depth > _SHALLOW_DEPTH and not self.raw_input else 1

    @property
    def truncated_eighths(self) -> int:
        """Of 2^-23: the share of its sum that a run of 64, 32 or 16 values loses on average."""
        return 6 if self.run > 1 else 4 if self.depth > self.block_depth // 2 else 3

    @property
    def stages_a_flush(self) -> int:
        """After which the error of one running sum could pass what is promised, or show in 16 bits."""
        if self.halves == 2:
            return 64 * self.run
        return (8192 if self.scaled else 32768) // self.block_depth

    @property
    def constants(self) -> dict[str, int]:
        return {
            "LOW_PARTS": self.halves == 2,
            "SCALED": self.scaled,
            "RAW_INPUT": self.raw_input,
            "TRUNCATED_EIGHTHS": self.truncated_eighths,
            "ROW_SCALE_BYTES": ROW_SCALE_BYTES,
        }


@dataclass(frozen=True)
class Packing:
    """One buffer holds the packed rows, then a scale for each row, then (for weights) a factor for each column."""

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
        return self.scales_offset + round_up(self.rows * ROW_SCALE_BYTES, 16)

    @property
    def weight_bytes(self) -> int:
        return self.input_bytes + self.form.padded_depth * 4

    def tensor_map(self, buffer: Buffer, box_rows: int) -> TensorMap:
        return TensorMap(Address(buffer), self.rows, self.row_halves, self.row_halves, box_rows)

    def scales(self, buffer: Buffer) -> Address:
        return Address(buffer, self.scales_offset)

    def factors(self, buffer: Buffer) -> Address:
        return Address(buffer, self.input_bytes)

    def teams(self, largest: int, quads_each: int) -> dict[str, int]:
        """The constants of kernels/pack.cuh that share out a row, among at most `largest` threads."""
        quads = self.form.padded_depth // QUAD
        team = min(max(power_of_two(ceil_div(quads, quads_each)), self.form.block_depth // QUAD), largest)
        each = ceil_div(quads, team)
        return {
            "PACK_TEAM": team,
            "PACK_QUADS": ceil_div(each, ceil_div(each, quads_each)),
            "PACK_FITS": each <= quads_each,
        }

    def pack(self, pending: Pending, rows: int, buffer: Buffer, factors: Address) -> Kernel:
        """Packs at least the first `rows`, as an input."""
        teams, vector = self.teams(_LARGEST_TEAM, _QUADS), vector_width(self.form.depth)
        threads = block_for(teams["PACK_TEAM"])
        return Kernel(
            "pack",
            blocks=ceil_div(rows * teams["PACK_TEAM"], threads),
            threads=threads,
            constants={"WEIGHTS": 0, "DEPTH_VECTOR": vector, **teams, **self.form.constants},
            arguments={
                "packed": Address(buffer),
                "scales": self.scales(buffer),
                "factors": factors,
                "rows": self.rows,
                "depth": self.form.depth,
            },
            functions=reading(pending, Frame(View.last_axis(pending.shape), vector)),
        )

    def pack_weights(self) -> list[Launch]:
        """Launches whose input is the weights, with aligned rows, and whose output has `weight_bytes`."""
        depth, pitch, factors = self.form.depth, round_up(self.form.depth, QUAD), self.factors(Port.OUTPUT)
        weight = Tensor(Port.INPUT, (self.rows, depth), (pitch, 1), Element.float32)
        arguments: dict[str, Argument] = {"weight": weight, "factors": factors, "depth": depth, "pitch": pitch}
        return [
            Fill(factors, self.weight_bytes - factors.offset, 0),
            Kernel("balance", self.rows, 256, self.form.constants, arguments),
            self.pack(Pending(weight, (), weight.shape), self.rows, Port.OUTPUT, factors).extended({"WEIGHTS": 1}, {}),
        ]
