"""The launch of kernels/short_network.cu, and a model of its time on an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Kernel, Part, reading
from rawfuse.plan.memory import Buffer, OnChip
from rawfuse.plan.passes import Pass, passes_of
from rawfuse.plan.schedule.hopper import launched_like_product
from rawfuse.plan.schedule.strips import SHARED_BYTES, on_chip, pitch_for, place_results, within_warp
from rawfuse.plan.steps import Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

WIDEST = 1024
_WARPS, _EACH, _BATCH = 16, 16, 4
# The most rows of a cluster, and its blocks. Few, since each is a kernel to compile.
_SHAPES = ((8, 8), (16, 8), (32, 8), (8, 4), (16, 4), (32, 4), (8, 2), (16, 2), (32, 2), (8, 1), (16, 1), (32, 1))
_USABLE_SMS = {1: 1.0, 2: 1.0, 4: 0.91, 8: 0.85}  # clusters must each fit in a corner of the chip

# In microseconds.
_START, _START_A_CLUSTER = 3.0, 1.0
_A_PRODUCT, _AN_EXCHANGE, _A_PASS = 0.5, 0.3, 0.3
_A_WEIGHT_BYTE, _A_MULTIPLY_ADD, _A_SENT_BYTE, _A_VALUE = 1.2e-5, 2.8e-6, 4e-5, 1.6e-4


@dataclass(frozen=True)
class _Sharing:
    """How a cluster shares out one product. kernels/pass_shared.cuh explains the terms."""

    product: Product
    abreast: int

    @property
    def share(self) -> int:
        return round_up(ceil_div(self.product.cols, self.abreast), QUAD)

    @property
    def step(self) -> int:
        return 4 * self.product.element.widest_vector

    @property
    def steps(self) -> int:
        return ceil_div(self.product.depth, self.step)

    @property
    def deep(self) -> int:
        return max(1, min(_WARPS // ceil_div(self.share, _EACH), self.steps))

    @property
    def input_pitch(self) -> int:
        return round_up(self.steps * self.step + 16, WARP) - 16  # so that two rows' steps cover the banks

    @property
    def partial_pitch(self) -> int:
        return round_up(self.share, _EACH) + QUAD


@dataclass(frozen=True)
class ShortNetwork:
    passes: list[Pass]
    few: int
    abreast: int
    target: Target

    @property
    def rows(self) -> int:
        return self.passes[0].before.rows

    @property
    def strip_rows(self) -> int:
        return ceil_div(self.few, _WARPS)

    @property
    def resident_clusters(self) -> int:
        return max(1, int(self.target.sm_count * _USABLE_SMS[self.abreast]) // self.abreast)

    @property
    def waves(self) -> int:
        return ceil_div(self.rows, self.few * self.resident_clusters)

    @property
    def rows_a_cluster(self) -> int:
        return round_up(ceil_div(self.rows, self.waves * self.resident_clusters), self.strip_rows)

    @cached_property
    def sharings(self) -> dict[Buffer, _Sharing]:
        """By each product's result."""
        cores = {each.result.buffer: each.step.core for each in self.passes}
        return {result: _Sharing(core, self.abreast) for result, core in cores.items() if isinstance(core, Product)}

    @cached_property
    def placed(self) -> tuple[dict[Buffer, OnChip], int]:
        pitch = pitch_for(max(each.share for each in self.sharings.values()) * self.abreast)
        landings = {result: OnChip(at % 2 * self.strip_rows * pitch, pitch) for at, result in enumerate(self.sharings)}
        return place_results(self.passes, self.strip_rows, landings)

    @cached_property
    def constants(self) -> dict[str, int]:
        pitch = max(each.input_pitch for each in self.sharings.values())
        partials = max(each.deep * self.few * each.partial_pitch for each in self.sharings.values())
        strips_from = 4 * (self.few * pitch + partials + QUAD)
        return {
            "MOST_INPUT_PITCH": pitch,
            "MOST_PARTIALS": partials,
            "STRIPS_FROM": strips_from,
            "STRIP_VALUES": self.placed[1],
        }

    @property
    def shared_bytes(self) -> int:
        return self.constants["STRIPS_FROM"] + 4 * self.placed[1] * self.few // self.strip_rows

    def microseconds(self) -> float:
        time, shared = 0.0, self.abreast > 1
        for each in self.sharings.values():
            weights = round_up(each.share, _EACH) * each.product.depth
            time += _A_PRODUCT + max(
                weights * each.product.element.size * _A_WEIGHT_BYTE, weights * self.few * _A_MULTIPLY_ADD
            )
            time += shared * (_AN_EXCHANGE + 4 * self.rows_a_cluster * each.product.cols * _A_SENT_BYTE)
        for other in (each for each in self.passes if not isinstance(each.step.core, Product)):
            time += _A_PASS + max(self.rows_a_cluster, 8) * other.before.cols * _A_VALUE
        return _START + shared * _START_A_CLUSTER + self.waves * time

    def kernel(self) -> Kernel:
        product, places = next(iter(self.sharings.values())).product, self.placed[0]
        parts = (
            self._multiplying(on_chip(each, places), sharing)
            if (sharing := self.sharings.get(each.result.buffer))
            else within_warp(on_chip(each, places), self.strip_rows)
            for each in self.passes
        )
        clusters = ceil_div(self.rows, self.rows_a_cluster)
        return launched_like_product("short_network", clusters, self.abreast, self.shared_bytes, tuple(parts)).extended(
            {
                "ABREAST": self.abreast,
                "FEW": self.few,
                "EACH": _EACH,
                "STRIP_ROWS": self.strip_rows,
                "OPERAND": product.element.cuda,
                "ROUND_FEW": 1,
                "ROUND_MANY": product.element is Element.float32,
                "LOW_PARTS": not product.tf32,
                **self.constants,
            },
            {"rows": self.rows, "rows_a_cluster": self.rows_a_cluster},
        )

    def _multiplying(self, each: Pass, sharing: _Sharing) -> Part:
        product, result = sharing.product, each.result.buffer
        assert isinstance(result, OnChip)
        vector = vector_width(product.depth, min(power_of_two(ceil_div(product.depth, WARP)), QUAD))
        steps_each = ceil_div(sharing.steps, sharing.deep)
        constants = {
            "DEPTH": product.depth,
            "COLS": product.cols,
            "SHARE": sharing.share,
            "DEEP": sharing.deep,
            "BATCH": ceil_div(steps_each, ceil_div(steps_each, _BATCH)),
            "VECTOR": product.element.widest_vector,
            "DEPTH_VECTOR": vector,
            "INPUT_PITCH": sharing.input_pitch,
            "PARTIAL_PITCH": sharing.partial_pitch,
            "RESULT_PITCH": result.pitch,
        }
        arguments: dict[str, Argument] = {"weight": product.weights(), "result": result.offset}
        return Part("pass_shared", constants, arguments, reading(each.step.input, Frame(each.before, vector)))


def short_networks(steps: Sequence[Step], target: Target) -> Iterator[ShortNetwork]:
    """Every way to run `steps` on this kernel."""
    passes = passes_of(steps, bare_products=True)
    for few, abreast in _SHAPES:
        if (network := ShortNetwork(passes, few, abreast, target)).shared_bytes <= SHARED_BYTES:
            yield network
