"""The kernel of a product whose K is so small that plain multiply-adds keep up with memory."""

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.launches import Divisor, Function, Kernel, reading
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Chain, Pending, Pointwise, Product, Stage, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, round_up, vector_width

_LONGEST_ROW = 64  # bytes; a thread keeps four rows of weights in its registers
_THREADS, _LARGEST_TEAM, _TEAM_STEP = 128, 64, 8
_STAGED_BYTES = 12 << 10
_MOST_ROUNDS = 32  # rows a thread, which pay for loading its weights
_BLOCKS_WANTED_PER_SM = 8
_PRELOADED = 3  # operands that stay in registers


def is_shallow(product: Product, stages: tuple[Stage, ...]) -> bool:
    pointwise = len(product.branches) == 1 and all(isinstance(stage, Pointwise) for stage in stages)
    return pointwise and product.depth * product.element.real.size <= _LONGEST_ROW


def shallow_kernel(pending: Pending, product: Product, after: Chain, result: Tensor, target: Target) -> Kernel:
    view, depth, weight = View.last_axis((*pending.shape[:-1], product.cols)), product.depth, product.weights()
    piece = min(product.element.widest_vector, QUAD)
    vector, depth_vector = vector_width(view.cols, piece), vector_width(depth, piece)
    each = piece // vector if view.cols > WARP else 1
    blocks_across = ceil_div(view.cols, _LARGEST_TEAM * each * vector)
    team = round_up(ceil_div(view.cols, blocks_across * each * vector), _TEAM_STEP if blocks_across * each > 1 else 1)
    rows_at_once, row_bytes = _THREADS // team, (ceil_div(depth, piece) | 1) * piece * product.element.real.size
    most_rounds = max(min(_STAGED_BYTES // (rows_at_once * row_bytes), _MOST_ROUNDS), 1)
    rounds = ceil_div(view.rows * blocks_across, rows_at_once * target.sm_count * _BLOCKS_WANTED_PER_SM)
    span = min(rounds, most_rounds) * rows_at_once
    return Kernel(
        "shallow",
        blocks=ceil_div(view.rows, span) * blocks_across,
        threads=round_up(rows_at_once * team, WARP),
        constants={
            "DEPTH": depth,
            "DEPTH_VECTOR": depth_vector,
            "PIECE": piece,
            "VECTOR": vector,
            "EACH": each,
            "TEAM": team,
            "MOST_ROWS": most_rounds * rows_at_once,
        },
        arguments={
            "result": result,
            "weight": weight,
            "pitch": weight.strides[0],
            "rows": view.rows,
            "cols": view.cols,
            "span": span,
            "blocks_across": Divisor(blocks_across),
        },
        functions={
            **reading(pending, Frame(View.last_axis(pending.shape), depth_vector)),
            "after": Function(after, Frame(view, vector), preloaded=_PRELOADED),
        },
        layers=origins(*pending.chain, product, *after),
    )
