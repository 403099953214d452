"""Gets a product's input and weights into the form that kernels/product.cu reads."""

from dataclasses import dataclass, field, replace

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Divisor, Extension, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.packing import Packing
from rawfuse.plan.schedule.pointwise import schedule_map, transposing
from rawfuse.plan.schedule.tiling import Tiling
from rawfuse.plan.steps import Pending, Product, origins, tensors
from rawfuse.plan.tiles import QUAD, TILE_ROWS, WARP, ceil_div, round_down_to_power_of_two, round_up, vector_width

_PAD_THREADS = 256
_INDEX_BYTES = 8
_QUADS_AHEAD = 8
_PRODUCTS_TO_HIDE_A_VALUE, _PRODUCTS_TO_HIDE_A_TAIL = 1024, 512
_FEW_WAVES = 3


@dataclass(frozen=True)
class Operands:
    launches: list[Launch]
    input_map: TensorMap
    weight_map: TensorMap
    guard: Extension = field(default_factory=Extension)  # for kernels/guard.cuh
    packing: Extension = field(default_factory=Extension)  # for kernels/pack_ahead.cuh


def prepare_operands(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    prepare, rows = _packed if tiling.form.scaled else _plain, Tensor.scratch(pending.shape, product.element)
    # Reading along rows that do not lie along memory would waste most of each sector.
    if turn := transposing(pending, rows):
        operands = prepare(Pending(rows, (), rows.shape), product, tiling)
        return replace(operands, launches=[turn, *operands.launches])
    return prepare(pending, product, tiling)


def _packed(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    form, weight, bias = tiling.form, product.weights(), product.biases()
    inputs, weights = Packing(tiling.tail.view.rows, form), Packing(product.features, form)
    assert isinstance(weight.buffer, Stored)
    packed_input, packed_weight = Scratch(inputs.input_bytes), replace(weight.buffer, halves=form.halves)
    # The operands of a chain before the product take the registers that loads would run ahead into.
    quads = round_down_to_power_of_two(_QUADS_AHEAD // (1 + bool(pending.chain) + len(list(tensors(pending.chain)))))
    pack_quads = quads if form.depth % QUAD == 0 else ceil_div(quads, 2)  # so do the addresses of narrow loads
    first_rows = tiling.first_wave_rows if _hides_packing(tiling, pack_quads) else inputs.rows
    counters = 1 + tiling.panels_down
    pack = inputs.pack(pending, first_rows, packed_input, weights.factors(packed_weight)).extended(
        {},
        {"progress": Address(Scratch(counters * _INDEX_BYTES)), "counters": counters},
        layers=origins(*pending.chain) + product.layers,
    )
    reads = {"WEIGHTS": 0, "DEPTH_VECTOR": pack.constants["DEPTH_VECTOR"]}
    guard = Extension(
        {**reads, "REPAIR_QUADS": quads, "WHOLE_LINES": 1, "HAS_BIAS": bias is not None},
        {
            "scales": inputs.scales(packed_input),
            "weight_scales": weights.scales(packed_weight),
            "weight": weight,
            **({"bias": bias} if bias else {}),
            "depth": form.depth,
        },
        pack.functions,
    )
    return Operands(
        [pack],
        inputs.tensor_map(packed_input, TILE_ROWS // tiling.abreast),
        weights.tensor_map(packed_weight, tiling.branch_cols),
        guard,
        Extension(inputs.teams(WARP, pack_quads), {**pack.arguments, "first_rows": first_rows}),
    )


def _hides_packing(tiling: Tiling, quads: int) -> bool:
    """Whether the product's tail warps have the time to pack all but the first rows."""
    form, features = tiling.form, tiling.tail.view.cols * tiling.tail.branches
    keeps_up = features * form.products >= _PRODUCTS_TO_HIDE_A_VALUE * _QUADS_AHEAD // quads
    return (
        keeps_up
        and form.depth * form.products >= _PRODUCTS_TO_HIDE_A_TAIL
        and tiling.whole_tasks > _FEW_WAVES * tiling.clusters
    )


def _plain(pending: Pending, product: Product, tiling: Tiling) -> Operands:
    """16-bit operands are read where they lie, if their rows are aligned."""
    view, source, weight = View.last_axis(pending.shape), pending.source, product.weights()
    vector, launches = product.element.widest_vector, list[Launch]()
    pitch = round_up(view.cols, vector)
    (_, stride), *more = view.runs(source, view.row_axes) or [(1, pitch)]
    regular = not more and stride >= view.cols and source.strides_in(view.shape)[-1] == 1
    if regular and stride % vector == source.skew == 0 and source.element is product.element and not pending.chain:
        pitch = stride
    else:
        source = Tensor.scratch((*view.shape[:-1], pitch), product.element)
        launches.append(schedule_map(pending, source) if pitch == view.cols else _pad(pending, source))
    input_map = TensorMap(Address(source.buffer), view.rows, view.cols, pitch, TILE_ROWS // tiling.abreast)
    weight_map = TensorMap(Address(weight.buffer), product.features, view.cols, weight.strides[0], tiling.branch_cols)
    return Operands(launches, input_map, weight_map)


def _pad(pending: Pending, result: Tensor) -> Kernel:
    view, padded_depth = View.last_axis(pending.shape), result.shape[-1]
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
