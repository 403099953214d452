"""Gets a product's input and weights into the form that kernels/product.cu reads."""

from dataclasses import dataclass, field, replace

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Extension, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.packing import ROW_SCALE_BYTES, Form, Packing
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.tiling import Tiling
from rawfuse.plan.steps import Pending, Product, origins, tensors
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, round_down_to_power_of_two, round_up, vector_width

_PAD_THREADS = 256
_QUADS_AHEAD = 8


@dataclass(frozen=True)
class Operands:
    launches: list[Launch]
    input_map: TensorMap
    weight_map: TensorMap
    guard: Extension = field(default_factory=Extension)  # for kernels/guard.cuh
    splitting: Extension = field(default_factory=Extension)  # for kernels/pack_ahead.cuh or multiply_raw.cuh


@dataclass(frozen=True)
class Weights:
    """A product's weights as wgmma takes them: packed if the form is scaled, and otherwise as they are."""

    product: Product
    form: Form

    @property
    def _packing(self) -> Packing:
        return Packing(self.product.features, self.form)

    @property
    def _packed(self) -> Stored:
        plain = self.product.weights().buffer
        assert isinstance(plain, Stored)
        return replace(plain, halves=self.form.halves)

    @property
    def factors(self) -> Address:
        return self._packing.factors(self._packed)

    def tensor_map(self, box_rows: int) -> TensorMap:
        if self.form.scaled:
            return self._packing.tensor_map(self._packed, box_rows)
        plain = self.product.weights()
        return TensorMap(Address(plain.buffer), self.product.features, self.form.depth, plain.strides[0], box_rows)

    def for_guard(self) -> dict[str, Argument]:
        bias = self.product.biases()
        scales = self._packing.scales(self._packed)
        return {"weight_scales": scales, "weight": self.product.weights(), **({"bias": bias} if bias else {})}


def usual_form(product: Product) -> Form:
    """The one that its dtype and precision call for."""
    scaled = product.element is Element.float32
    return Form(product.depth, 2 if scaled and not product.tf32 else 1, scaled)


def possible_forms(pending: Pending, product: Product) -> tuple[Form, ...]:
    usual = usual_form(product)
    raw = usual.scaled and pitch_in_place(pending, product)
    return (usual, Form(product.depth, 2, raw_input=True)) if raw else (usual,)


def prepare_operands(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    return (_scaled if tiling.form.scaled else _plain)(pending, product, tiling)


def pitch_in_place(pending: Pending, product: Product) -> int:
    """The stride of the input's rows if TMA can copy them from where they lie, and otherwise 0."""
    view, source, vector = View.last_axis(pending.shape), pending.source, product.element.widest_vector
    (_, stride), *more = view.runs(source, view.row_axes) or [(1, round_up(view.cols, vector))]
    regular = not more and stride >= view.cols and source.strides_in(view.shape)[-1] == 1
    aligned = stride % vector == source.skew == 0
    return stride if regular and aligned and source.element is product.element and not pending.chain else 0


def _input_map(source: Tensor, pitch: int, tiling: Tiling) -> TensorMap:
    halves, rows = source.element.size // 2, tiling.extent.rows
    return TensorMap(Address(source.buffer), rows, tiling.form.depth * halves, pitch * halves, tiling.input_box_rows)


def _scaled(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    form, view, weights = tiling.form, View.last_axis(pending.shape), Weights(product, tiling.form)
    weight_map, factors, guarded = weights.tensor_map(tiling.branch_cols), weights.factors, weights.for_guard()
    # The operands of a chain before the product take the registers that loads would run ahead into.
    crowding = 1 + form.raw_input + bool(pending.chain) + len(list(tensors(pending.chain)))
    quads, vector = round_down_to_power_of_two(_QUADS_AHEAD // crowding), vector_width(form.depth)

    def guard(scales: Address) -> Extension:
        return Extension(
            {"DEPTH_VECTOR": vector, "REPAIR_QUADS": quads, "WHOLE_LINES": 1, "HAS_BIAS": "bias" in guarded},
            {"scales": scales, **guarded, "depth": form.depth},
            reading(pending, Frame(view, vector)),
        )

    if form.raw_input:
        input_map = _input_map(pending.source, pitch_in_place(pending, product), tiling)
        scales = Address(Scratch(view.rows * ROW_SCALE_BYTES))
        return Operands([], input_map, weight_map, guard(scales), Extension({}, {"factors": factors}))

    inputs, counters = Packing(view.rows, form), 1 + tiling.panels_down
    packed_input, pack_quads = Scratch(inputs.input_bytes), quads if vector == QUAD else ceil_div(quads, 2)
    first_rows = tiling.first_wave_rows if tiling.hides_packing(_QUADS_AHEAD // pack_quads) else view.rows
    pack = inputs.pack(pending, first_rows, packed_input, factors).extended(
        {},
        {"progress": Tensor.scratch((counters,), Element.int64), "counters": counters},
        layers=origins(*pending.chain) + product.layers,
    )
    ahead = Extension({"WEIGHTS": 0, **inputs.teams(WARP, pack_quads)}, {**pack.arguments, "first_rows": first_rows})
    input_map = inputs.tensor_map(packed_input, tiling.input_box_rows)
    return Operands([pack], input_map, weight_map, guard(inputs.scales(packed_input)), ahead)


def _plain(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    """16-bit operands are read where they lie, if their rows are aligned."""
    source, depth, launches = pending.source, product.depth, list[Launch]()
    if not (pitch := pitch_in_place(pending, product)):
        pitch = round_up(depth, product.element.widest_vector)
        source = Tensor.scratch((*pending.shape[:-1], pitch), product.element)
        launches.append(copying_rows(pending, source))
    weight_map = Weights(product, tiling.form).tensor_map(tiling.branch_cols)
    return Operands(launches, _input_map(source, pitch, tiling), weight_map)


def copying_rows(pending: Pending, result: Tensor) -> Kernel:
    """If the result's rows are longer, they must be of halves and aligned, and they end in zeros."""
    view, padded_depth = View.last_axis(pending.shape), result.shape[-1]
    if padded_depth == view.cols:
        return schedule_map(pending, result)
    vector = vector_width(view.cols)
    return Kernel(
        "pad",
        blocks=ceil_div(view.rows * padded_depth, _PAD_THREADS * 2 * QUAD),
        threads=_PAD_THREADS,
        constants={"DEPTH_VECTOR": vector},
        arguments={"result": result, "rows": view.rows, "depth": view.cols, "padded_depth": Divisor(padded_depth)},
        functions=reading(pending, Frame(view, vector)),
        layers=origins(*pending.chain),
    )
