"""The launch of kernels/tall_network.cu, and a model of its time on an H100."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Function, Kernel, Part, TensorMap, reading
from rawfuse.plan.memory import Address, Buffer, OnChip, Scratch, Stored
from rawfuse.plan.packing import Form, Packing
from rawfuse.plan.passes import Pass, passes_of
from rawfuse.plan.schedule.hopper import wgmma
from rawfuse.plan.schedule.strips import SHARED_BYTES, on_chip, place_results, within_warp
from rawfuse.plan.steps import Product, Step
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import DEEPEST_TALL_NETWORK, ceil_div, round_up, vector_width

_STRIP_ROWS, _WARPGROUP_ROWS, _WARPGROUP = 16, 64, 128
_CHUNK, _STEP = 64, 16  # columns and values of K, of one wgmma
_RUN = 64
_STAGE_BYTES, _BARRIER_BYTES, _FEWEST_STAGES, _MOST_STAGES = 16 << 10, 128, 3, 8
# For rows of up to so many values: the warpgroups that multiply, and the registers of their threads.
_SHAPES = {64: (4, 112), 128: (3, 160), DEEPEST_TALL_NETWORK: (2, 232)}

# In microseconds.
_START, _A_PASS = 3.0, 0.25
_A_VALUE, _A_PRODUCT, _OVERLAP = 0.012, 5.6e-5, 0.55


@dataclass(frozen=True)
class TallNetwork:
    passes: list[Pass]
    places: Mapping[Buffer, OnChip]
    strip_values: int
    most_warpgroups: int  # that shared memory has room for
    warpgroups: int
    target: Target

    @property
    def rows(self) -> int:
        return self.passes[0].before.rows

    def microseconds(self) -> float:
        rounds = ceil_div(self.rows, self.target.sm_count * self.warpgroups * _WARPGROUP_ROWS)
        alone = sum(_A_PASS + _A_VALUE * (each.before.cols + each.after.cols) / 2 for each in self.passes)
        alone += sum(_A_PRODUCT * each.depth * each.cols for each in _products(self.passes))
        return _START + rounds * alone * (1 + (self.warpgroups - 1) * (1 - _OVERLAP))

    def kernel(self) -> Kernel:
        products = _products(self.passes)
        depth = max(each.depth for each in products)
        compiled_for, registers = _shape_for(depth)
        strip_bytes = 4 * self.strip_values * _WARPGROUP_ROWS // _STRIP_ROWS
        stages = min((SHARED_BYTES - _BARRIER_BYTES - self.most_warpgroups * strip_bytes) // _STAGE_BYTES, _MOST_STAGES)
        strips_from = stages * _STAGE_BYTES + _BARRIER_BYTES
        blocks = min(ceil_div(self.rows, self.warpgroups * _WARPGROUP_ROWS), self.target.sm_count)
        spare_pitch = round_up(depth, 8)
        spare = Address(Scratch(4 * blocks * compiled_for * _WARPGROUP_ROWS * spare_pitch))
        placed = [on_chip(each, self.places) for each in self.passes]
        return Kernel(
            "tall_network",
            blocks=blocks,
            threads=(compiled_for + 1) * _WARPGROUP,
            constants={
                "WARPGROUPS": compiled_for,
                "REGISTERS": registers,
                "STAGES": stages,
                "STRIPS_FROM": strips_from,
                "STRIP_ROWS": _STRIP_ROWS,
                "STRIP_VALUES": self.strip_values,
                "SPARE_PITCH": spare_pitch,
                "OPERAND": products[0].element.cuda,
                **_form(products[0]).constants,
            },
            arguments={"rows": self.rows, "warpgroups": self.warpgroups},
            shared_bytes=strips_from + self.most_warpgroups * strip_bytes,
            arch="sm_90a",
            parts=tuple(
                _multiplying(each, core, spare)
                if isinstance(core := each.step.core, Product)
                else within_warp(each, _STRIP_ROWS)
                for each in placed
            ),
        )


def tall_networks(steps: Sequence[Step], target: Target) -> Iterator[TallNetwork]:
    """Every way to run `steps` on this kernel."""
    passes = passes_of(steps)
    if (depth := max(each.depth for each in _products(passes))) > DEEPEST_TALL_NETWORK:
        return
    places, strip_values = place_results(passes, _STRIP_ROWS, {})
    room = SHARED_BYTES - _BARRIER_BYTES - _FEWEST_STAGES * _STAGE_BYTES
    most = min(room // (4 * max(strip_values, 1) * _WARPGROUP_ROWS // _STRIP_ROWS), _shape_for(depth)[0])
    for warpgroups in range(1, most + 1):
        yield TallNetwork(passes, places, strip_values, most, warpgroups, target)


def _products(passes: list[Pass]) -> list[Product]:
    return [each.step.core for each in passes if isinstance(each.step.core, Product)]


def _shape_for(depth: int) -> tuple[int, int]:
    return next(shape for deepest, shape in _SHAPES.items() if depth <= deepest)


def _form(product: Product) -> Form:
    scaled = product.element is Element.float32
    return Form(product.depth, 2 if scaled and not product.tf32 else 1, scaled, raw_input=True)


def _multiplying(each: Pass, product: Product, spare: Address) -> Part:
    form, weight, bias = _form(product), product.weights(), product.biases()
    chunk = round_up(ceil_div(product.cols, ceil_div(product.cols, _CHUNK)), 8)
    arguments: dict[str, Argument]
    if form.scaled:
        assert isinstance(weight.buffer, Stored)
        packing, packed = Packing(product.cols, form), replace(weight.buffer, halves=form.halves)
        arguments = {
            "weight_map": packing.tensor_map(packed, chunk),
            "weight_scales": packing.scales(packed),
            "factors": packing.factors(packed),
            "weight": weight,
            "spare": spare,
            **({"bias": bias} if bias else {}),
        }
    else:
        arguments = {
            "weight_map": TensorMap(Address(weight.buffer), product.cols, form.depth, weight.strides[0], chunk)
        }
    after = Frame(each.after, vector_width(product.cols, 2))
    constants: dict[str, int | str] = {
        "DEPTH": product.depth,
        "COLS": product.cols,
        "CHUNK": chunk,
        "RUN_STEPS": (_RUN if form.halves == 2 else DEEPEST_TALL_NETWORK) // _STEP,
        "HAS_BIAS": bias is not None,
        **wgmma(chunk, product.element, from_registers=True),
    }
    functions = {
        **reading(each.step.input, Frame(each.before, vector_width(product.depth, 2))),
        "after": Function(each.chain, after),
        "result_at": Function(each.result, after, locates=True),
    }
    return Part("pass_wgmma", constants, {**arguments, "rows": each.before.rows}, functions)
