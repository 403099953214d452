"""Gets a product's input and weights into the form that kernels/product.cu reads."""

from dataclasses import dataclass, field, replace

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Divisor, Extension, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.packing import Packing
from rawfuse.plan.schedule.pointwise import schedule_map, transposing
from rawfuse.plan.schedule.tiling import Tiling
from rawfuse.plan.steps import Pending, Product, origins
from rawfuse.plan.tiles import QUAD, TILE_ROWS, WARP, ceil_div, round_up, vector_width

_PAD_THREADS = 256
_INDEX_BYTES = 8
_QUADS_AHEAD, _QUADS_BESIDE_A_CHAIN = 8, 2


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
    counters = 1 + tiling.panels_down
    pack = inputs.pack(pending, tiling.first_rows, packed_input, weights.factors(packed_weight)).extended(
        {},
        {"progress": Address(Scratch(counters * _INDEX_BYTES)), "counters": counters},
        layers=origins(*pending.chain) + product.layers,
    )
    # The operands of a chain before the product take the registers that loads would run ahead into.
    quads = _QUADS_BESIDE_A_CHAIN if pending.chain else _QUADS_AHEAD
    reads = {"WEIGHTS": 0, "DEPTH_VECTOR": pack.constants["DEPTH_VECTOR"]}
    guard = Extension(
        {**reads, "REPAIR_QUADS": quads, "HAS_BIAS": bias is not None},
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
        Extension(inputs.teams(WARP, quads), {**pack.arguments, "first_rows": tiling.first_rows}),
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
