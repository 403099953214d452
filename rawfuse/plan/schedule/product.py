"""The launches of a product and its tail: streamed, on our Hopper kernel, or on cuBLAS."""

from dataclasses import dataclass

from rawfuse.layers.arrays import Shape
from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Function, Gemm, Kernel, Launch, reading
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.packing import BLOCK_DEPTH, FORMAT, Packing
from rawfuse.plan.schedule.pointwise import schedule_map
from rawfuse.plan.schedule.stream import Streaming, streaming
from rawfuse.plan.schedule.tail import Tail, schedule_tail
from rawfuse.plan.steps import Pending, Product, Stage, origins, split_tail
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, TILE_COLS, WARP, ceil_div, round_up, vector_width

_TILE_HEIGHT = 128
_STAGES = 5
_SHARED_BYTES = (_STAGES * 32 + 64 + 1) << 10  # the stages, the tile and the barriers
_BAND = 8
_SHALLOW_DEPTH = 256  # up to here the tensor cores' truncation would be most of the error, so runs are halved

# Splitting K, counted in stages of about half a microsecond.
_SHORTEST_SLICE = 8
_LEAST_SAVING = 32  # pays for one more launch
_MOST_SLICES = 64  # they are added one after another
_SLICED_TAIL_HEIGHT = 16  # small tiles, so that many blocks share the adding

_CUBLAS_TAIL_BYTES = 256  # down a tile's column
_CUBLAS_WORKSPACE_BYTES = 4 << 20


@dataclass(frozen=True)
class _Guard:
    """What kernels/guard.cuh needs to judge the sums, and to recompute them from the original operands."""

    constants: dict[str, int]
    arguments: dict[str, Argument]
    functions: dict[str, Function]


def schedule_product(
    pending: Pending, product: Product, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    shape = (*pending.shape[:-1], product.weight.shape[0])
    if stream := streaming(pending, product, target):
        return _streamed(stream, shape, stages, result, target)
    schedule = _on_hopper if target.split_product and product.element is not Element.float64 else _on_cublas
    return schedule(pending, product, shape, stages, result, target)


def _streamed(
    stream: Streaming, shape: Shape, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    chain, core, _ = split_tail(stages)
    if core is None and stream.slices == 1:
        return [stream.kernel(chain, result)]
    sums = Tensor.scratch((stream.slices, *shape), stream.product.element.real)
    tail = schedule_tail(shape, stages, result, _SLICED_TAIL_HEIGHT, target)
    return [stream.kernel((), sums), _tail_kernel(tail, sums, stream.slices), *tail.finish]


def _on_hopper(
    pending: Pending, product: Product, shape: Shape, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    view = View.last_axis(pending.shape)
    inputs, weights = Packing(view.rows, view.cols), Packing(*product.weight.shape)
    packed_input, packed_weight = Scratch(inputs.input_bytes), Stored(product.weight, product.element, packed=True)
    pack = inputs.pack(pending, packed_input, weights.shifts(packed_weight), 1, origins(*pending.chain, product))
    # The operands of a chain before the product take the registers that a repair would load ahead into.
    vector = min(vector_width(view.cols), 2 if pending.chain else QUAD)
    guard = _Guard(
        {
            "DEPTH_VECTOR": vector,
            "REPAIR_VECTORS": 1 if pending.chain else QUAD // vector,
            "HAS_BIAS": product.bias is not None,
            **FORMAT,
        },
        {
            "input_scales": inputs.scales(packed_input),
            "weight_scales": weights.scales(packed_weight),
            "weight": product.weights,
            **({"bias": Tensor.of(product.bias, product.element)} if product.bias else {}),
            "depth": view.cols,
        },
        reading(pending, Frame(view, vector)),
    )
    blocks, run = inputs.padded_depth // BLOCK_DEPTH, 1 if view.cols <= _SHALLOW_DEPTH else 2

    def multiply(tail: Tail, slices: int) -> Kernel:
        return Kernel(
            "product",
            blocks=min(tail.tiles * slices, target.sm_count),
            threads=16 * WARP,
            constants={
                "TAIL_THREADS": 7 * WARP,
                "STAGES": _STAGES,
                "SHARED_BYTES": _SHARED_BYTES,
                "BAND": _BAND,
                "RUN": run,
                "SPLIT_DEPTH": slices > 1,
                **guard.constants,
                **tail.constants,
            },
            arguments={
                "input_map": inputs.tensor_map(packed_input),
                "weight_map": weights.tensor_map(packed_weight),
                "blocks": round_up(ceil_div(blocks, slices), run),
                "tasks": tail.tiles * slices,
                "tiles": Divisor(tail.tiles),
                "tile_rows": tail.tile_rows,
                "tiles_per_band": Divisor(_BAND * tail.tile_cols),
                **guard.arguments,
                **tail.arguments,
            },
            functions=guard.functions | tail.functions,
            layers=tuple(dict.fromkeys((product.origin, *tail.layers))),
            shared_bytes=_SHARED_BYTES,
            arch="sm_90a",
        )

    slices = _slices(ceil_div(view.rows, _TILE_HEIGHT) * ceil_div(shape[-1], TILE_COLS), blocks, run, target)
    if slices == 1:
        tail = schedule_tail(shape, stages, result, _TILE_HEIGHT, target)
        return [pack, multiply(tail, 1), *tail.finish]
    sums = Tensor.scratch((slices, *shape), Element.float32)
    tail = schedule_tail(shape, stages, result, _SLICED_TAIL_HEIGHT, target)
    raw = multiply(schedule_tail(shape, (), sums, _TILE_HEIGHT, target), slices)
    settle = _tail_kernel(tail, sums, slices).extended(
        {"GUARD": 1, **guard.constants}, guard.arguments, guard.functions
    )
    return [pack, raw, settle, *tail.finish]


def _slices(tiles: int, blocks: int, run: int, target: Target) -> int:
    """Into how many slices to cut K, so that a few tiles still fill the chip."""
    most = max(1, min(target.sm_count // tiles, blocks // _SHORTEST_SLICE, _MOST_SLICES))
    each = round_up(ceil_div(blocks, most), run)
    return ceil_div(blocks, each) if blocks - each >= _LEAST_SAVING else 1


def _on_cublas(
    pending: Pending, product: Product, shape: Shape, stages: tuple[Stage, ...], result: Tensor, target: Target
) -> list[Launch]:
    launches: list[Launch] = []
    source, element = pending.source, product.element
    if pending.chain or source.element is not element or not source.is_dense_in(pending.shape):
        source = Tensor.scratch(pending.shape, element)
        launches.append(schedule_map(pending, source))

    tail = schedule_tail(shape, stages, result, _CUBLAS_TAIL_BYTES // element.real.size, target)
    sums = result if tail.constants["KEEP"] and result.element is element.real else Tensor.scratch(shape, element.real)
    operands = Address(source.buffer), Address(product.weights.buffer), Address(sums.buffer)
    workspace, rows = Address(Scratch(_CUBLAS_WORKSPACE_BYTES)), View.last_axis(shape).rows
    launches.append(
        Gemm(product.origin, element, *operands, workspace, _CUBLAS_WORKSPACE_BYTES, rows, *product.weight.shape)
    )
    if stages or sums is not result:
        launches.append(_tail_kernel(tail, sums, 1))
    return launches + tail.finish


def _tail_kernel(tail: Tail, sums: Tensor, slices: int) -> Kernel:
    return Kernel(
        "tail",
        blocks=tail.tiles,
        threads=TILE_COLS,
        constants={"TAIL_THREADS": TILE_COLS, "SPLIT_DEPTH": slices > 1, **tail.constants},
        arguments={"sums": sums, "slices": slices, "tile_cols": Divisor(tail.tile_cols), **tail.arguments},
        functions=tail.functions,
        layers=tail.layers,
    )
