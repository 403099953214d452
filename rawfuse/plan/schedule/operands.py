"""Gets a product's input and weights into the form that kernels/product.cu reads."""

from dataclasses import dataclass, field, replace

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Argument, Divisor, Function, Kernel, Launch, TensorMap, reading
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.packing import Form, Packing
from rawfuse.plan.schedule.pointwise import schedule_map, transposing
from rawfuse.plan.steps import Pending, Product, origins
from rawfuse.plan.tiles import QUAD, TILE_ROWS, ceil_div, round_up, vector_width

_PAD_THREADS = 256


@dataclass(frozen=True)
class Guard:
    """What kernels/guard.cuh needs to judge the sums, and to recompute them from the original operands."""

    constants: dict[str, int] = field(default_factory=dict)
    arguments: dict[str, Argument] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)

    def added_to(self, kernel: Kernel) -> Kernel:
        return kernel.extended(self.constants, self.arguments, self.functions)


@dataclass(frozen=True)
class Operands:
    launches: list[Launch]
    input_map: TensorMap
    weight_map: TensorMap
    guard: Guard


def prepare_operands(pending: Pending, product: Product, form: Form, box_rows: int) -> Operands:
    """`box_rows` is how many rows of the weights are copied at once."""
    # Reading along rows that do not lie along memory would waste most of each sector.
    rows = Tensor.scratch(pending.shape, product.element)
    turn = transposing(pending, rows)
    operands = (_packed if form.scaled else _plain)(Pending(rows, (), rows.shape) if turn else pending, product, form, box_rows)
    return replace(operands, launches=[turn, *operands.launches]) if turn else operands


def _packed(pending: Pending, product: Product, form: Form, box_rows: int) -> Operands:
    view, weight, bias = View.last_axis(pending.shape), product.weights(), product.biases()
    inputs, weights = Packing(view.rows, form), Packing(product.features, form)
    assert isinstance(weight.buffer, Stored)
    packed_input, packed_weight = Scratch(inputs.input_bytes), replace(weight.buffer, halves=form.halves)
    pack = inputs.pack(pending, packed_input, weights.shifts(packed_weight), 1, origins(*pending.chain) + product.layers)
    # The operands of a chain before the product take the registers that a repair would load ahead into.
    vector = vector_width(view.cols)
    guard = Guard(
        {"DEPTH_VECTOR": vector, "REPAIR_VECTORS": 1 if pending.chain else 2, "HAS_BIAS": bias is not None},
        {
            "input_scales": inputs.scales(packed_input),
            "weight_scales": weights.scales(packed_weight),
            "weight": weight,
            **({"bias": bias} if bias else {}),
            "depth": view.cols,
        },
        reading(pending, Frame(view, vector)),
    )
    return Operands([pack], inputs.tensor_map(packed_input, TILE_ROWS), weights.tensor_map(packed_weight, box_rows), guard)


def _plain(pending: Pending, product: Product, form: Form, box_rows: int) -> Operands:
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
    input_map = TensorMap(Address(source.buffer), view.rows, view.cols, pitch, TILE_ROWS)
    weight_map = TensorMap(Address(weight.buffer), product.features, view.cols, weight.strides[0], box_rows)
    return Operands(launches, input_map, weight_map, Guard())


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
