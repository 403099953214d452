"""The launch of kernels/short_network.cu, and a model of its time on an H100."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Function, Kernel, Part
from rawfuse.plan.memory import Buffer, OnChip
from rawfuse.plan.passes import Pass, passes_of
from rawfuse.plan.schedule.parts import part_for, within_warp
from rawfuse.plan.schedule.strips import SHARED_BYTES, Strip, pitch_for
from rawfuse.plan.schedule.warpgroups import launched_like_product
from rawfuse.plan.steps import Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import QUAD, WARP, ceil_div, power_of_two, round_up, vector_width

_WARPS, _EACH, _BATCH = 16, 16, 4
_FEW = (8, 16)
# By a cluster's blocks, which must all be in one corner of the chip.
_USABLE_SMS = {1: 1.0, 2: 1.0, 4: 0.91, 8: 0.85, 16: 0.5}
_CORNERS, _PORTABLE_CLUSTER = 8, 8  # the most that a chip has, and the blocks that any can hold

# In microseconds. Most are fitted to an H100's times for 17 networks at 9 batch sizes.
_START, _A_PRODUCT, _IN_THE_LARGEST_CLUSTER, _A_PASS = 3.1, 0.53, 0.3, 0.22
_A_WEIGHT_BYTE, _A_MULTIPLY_ADD, _A_SENT_VALUE, _A_VALUE = 1.1e-5, 2.7e-6, 1.7e-4, 6.5e-5


@dataclass(frozen=True)
class _Sharing:
    """How a cluster shares out one product. kernels/pass_shared.cuh explains the terms."""

    product: Product
    share: int
    steps: int
    deep: int
    input_pitch: int

    @classmethod
    def of(cls, product: Product, abreast: int) -> "_Sharing":
        share, step = round_up(ceil_div(product.cols, abreast), QUAD), 4 * product.element.widest_vector
        steps = ceil_div(product.depth, step)
        deep = max(1, min(_WARPS // ceil_div(share, _EACH), steps))
        return cls(product, share, steps, deep, round_up(steps * step + 16, WARP) - 16)  # two rows cover the banks

    @property
    def partial_pitch(self) -> int:
        return round_up(self.share, _EACH) + QUAD


@dataclass(frozen=True)
class ShortNetwork:
    passes: list[Pass]
    sharings: dict[Buffer, _Sharing]  # by each product's result
    few: int
    abreast: int
    target: Target

    @property
    def rows(self) -> int:
        return self.passes[0].before.rows

    @property
    def resident_clusters(self) -> int:
        return max(1, int(self.target.sm_count * _USABLE_SMS[self.abreast]) // self.abreast)

    @property
    def waves(self) -> int:
        return ceil_div(self.rows, self.few * self.resident_clusters)

    @property
    def rows_a_cluster(self) -> int:
        return ceil_div(self.rows, self.waves * self.resident_clusters)

    def microseconds(self) -> float:
        time, rows = 0.0, self.rows_a_cluster
        for each in self.passes:
            if sharing := self.sharings.get(each.result.buffer):
                a_weight = sharing.product.element.size * _A_WEIGHT_BYTE + self.few * _A_MULTIPLY_ADD
                time += _A_PRODUCT + round_up(sharing.share, _EACH) * each.before.cols * a_weight
                time += rows * each.after.cols * _A_SENT_VALUE if self.abreast > 1 else 0
                time += _IN_THE_LARGEST_CLUSTER if self.abreast > _PORTABLE_CLUSTER else 0
            else:
                time += (_A_PASS + rows * each.before.cols * _A_VALUE) * (2 if each.step.core else 1)
        return _START + self.waves * time

    @cached_property
    def _strip(self) -> Strip:
        pitch = pitch_for(max(each.share for each in self.sharings.values()) * self.abreast)
        landings = {result: OnChip(at % 2 * pitch, pitch) for at, result in enumerate(self.sharings)}
        return Strip.of(self.passes, 1, landings)

    @cached_property
    def _room(self) -> dict[str, int]:
        """The constants that lay out shared memory."""
        pitch = max(each.input_pitch for each in self.sharings.values())
        partials = max(each.deep * self.few * each.partial_pitch for each in self.sharings.values())
        return {
            "MOST_INPUT_PITCH": pitch,
            "MOST_PARTIALS": partials,
            "STRIPS_FROM": 4 * (3 * self.few * pitch + partials + QUAD),
            "STRIP_VALUES": self._strip.values,
        }

    @property
    def _shared_bytes(self) -> int:
        return self._room["STRIPS_FROM"] + 4 * self._strip.values * self.few

    @property
    def fits(self) -> bool:
        return self._shared_bytes <= SHARED_BYTES

    def kernel(self) -> Kernel:
        parts = []
        for each in self.passes:
            placed, sharing = self._strip.holding(each), self.sharings.get(each.result.buffer)
            parts.append(_multiplying(placed, sharing) if sharing else within_warp(placed, 1))
        product, clusters = next(iter(self.sharings.values())).product, ceil_div(self.rows, self.rows_a_cluster)
        kernel = launched_like_product("short_network", clusters, self.abreast, self._shared_bytes, tuple(parts))
        return kernel.extended(
            {
                "ABREAST": self.abreast,
                "FEW": self.few,
                "EACH": _EACH,
                "STRIP_ROWS": 1,
                "OPERAND": product.element.cuda,
                "ROUND_FEW": 1,
                "ROUND_MANY": product.element is Element.float32,
                "LOW_PARTS": not product.tf32,
                **self._room,
            },
            {"rows": self.rows, "rows_a_cluster": self.rows_a_cluster, "passes": len(parts)},
        )


def short_networks(steps: Sequence[Step], target: Target) -> Iterator[ShortNetwork]:
    """Every way to run `steps` on this kernel, if it fits."""
    passes = passes_of(steps, bare_products=True)
    products = {each.result.buffer: each.step.core for each in passes if isinstance(each.step.core, Product)}
    for abreast in (count for count in _USABLE_SMS if count <= max(target.sm_count // _CORNERS, _PORTABLE_CLUSTER)):
        sharings = {result: _Sharing.of(product, abreast) for result, product in products.items()}
        yield from (ShortNetwork(passes, sharings, few, abreast, target) for few in _FEW)


def _multiplying(each: Pass, sharing: _Sharing) -> Part:
    product, steps_each = sharing.product, ceil_div(sharing.steps, sharing.deep)
    vector = vector_width(product.depth, min(power_of_two(ceil_div(product.depth, WARP)), QUAD))
    constants = {
        "DEPTH": product.depth,
        "COLS": product.cols,
        "SHARE": sharing.share,
        "DEEP": sharing.deep,
        "BATCH": ceil_div(steps_each, ceil_div(steps_each, _BATCH)),
        "VECTOR": product.element.widest_vector,
        "DEPTH_VECTOR": vector,
        "WEIGHT_PITCH": product.weights().strides[0],
        "INPUT_PITCH": sharing.input_pitch,
        "PARTIAL_PITCH": sharing.partial_pitch,
    }
    arguments: dict[str, Argument] = {"weight": product.weights(), "steps": sharing.steps}
    before = Function(each.step.input.chain, Frame(each.before, vector))
    return part_for(each, "pass_shared", constants, arguments, {"before": before}, vector)
