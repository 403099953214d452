"""Fusion by exact kernel count, working memory, and what `explain` says."""

import itertools
import math

import numpy as np
import pytest

import rawfuse as rf
from rawfuse import BatchNorm, Bias, Divide, Gated, GroupNorm, Hardtanh, Linear, Min, Mish, Residual, SiLU
from rawfuse.demo.workloads import HEADLINE
from rawfuse.kernels import assemble
from rawfuse.plan import plan, typical_target
from rawfuse.plan.addressing import Lanes
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Fill, Gemm
from rawfuse.plan.memory import Port, Scratch, Tensor
from tests import networks
from tests.models import MODELS, build, source

HOPPER, TURING = typical_target("sm_90a"), typical_target("sm_75")
WORKLOADS = {workload.name: workload for workload in HEADLINE}


def kernels(model, shape, target):
    launches = [launch for launch in plan(model, shape, target).program.launches if not isinstance(launch, Fill)]
    return " ".join("cublas" if isinstance(launch, Gemm) else launch.name for launch in launches)


def reading_of(planned):
    """How the input's vectors lie in memory for the first kernel that reads it, and their width."""
    function = next(kernel.functions["source"] for kernel in planned.kernels if "source" in kernel.functions)
    return function.frame.access(function.work).lanes, function.frame.vector


def sources(model, shape):
    return [assemble(kernel).source for kernel in plan(model, shape, HOPPER).kernels]


@pytest.mark.parametrize(
    ("name", "expected", "intermediates"),
    [
        ("swish_groupnorm", "pack product", 0),
        ("batchnorm_swish", "pack product finish map", 1),
        ("groupnorm_min", "pack product finish map", 0),
        ("mish_groupnorm", "pack product", 0),
    ],
)
def test_linear_headline(name, expected, intermediates):
    model, shape = WORKLOADS[name].build(), WORKLOADS[name].shape
    assert kernels(model, shape, HOPPER).replace(" tail", "") == expected  # the last wave may be sliced
    assert kernels(model, shape, TURING) == expected.replace("pack product", "cublas tail")
    packed_input, product = 4 * math.prod(shape), 4 * shape[0] * model.children["0"].out_features
    assert plan(model, shape, HOPPER).program.scratch_bytes <= packed_input + (intermediates + 0.07) * product


def test_groupnorm_4d_is_one_kernel_with_under_a_hundredth_of_extra_memory():
    model, shape = WORKLOADS["groupnorm_4d"].build(), WORKLOADS["groupnorm_4d"].shape
    assert kernels(model, shape, HOPPER) == "normalise_rows"
    assert plan(model, shape, HOPPER).program.scratch_bytes < 0.01 * 4 * math.prod(shape)


@pytest.mark.parametrize(
    ("layers", "expected", "reason"),
    [
        ([], "map", None),
        ([SiLU(), Bias((5, 1, 1)), Residual(Mish(), Residual())], "map", None),
        ([SiLU()] * 33, "map map", "at most 32 pointwise stages"),
        ([SiLU(), GroupNorm(4, 256), Mish()], "normalise_rows", None),
        ([SiLU(), Min(1), Mish()], "reduce", None),
        ([BatchNorm(256).eval(), SiLU()], "map", None),
        ([SiLU(), BatchNorm(256), Mish()], "normalise_columns", None),
        ([rf.GELU(), rf.LayerNorm(256), rf.Pointwise(np.sin), rf.Dropout().eval()], "normalise_rows", None),
        ([rf.Scale(256), rf.Softmax(0), rf.Dropout()], "draw normalise_columns", None),
        ([rf.ReLU(), rf.MaxPool1d(2), rf.Flatten(0), rf.Bias(8192)], "staged", None),
        ([rf.ReLU(), rf.Flatten(0), rf.ArgMax(0)], "reduce", None),
        ([Bias(256), rf.Flatten(0), rf.Softmax()], "map normalise_rows", "needs the flattened values"),
        ([GroupNorm(4, 256), Min(1)], "normalise_rows reduce", "needs a kernel of its own"),
    ],
)
def test_fusion(layers, expected, reason):
    assert_fused(rf.Sequential(*layers), (64, 256), expected, reason)


def assert_fused(model, shape, expected, reason):
    assert kernels(model, shape, HOPPER).replace("pack ", "") == expected
    explained = model.explain(shape, arch="sm_90a")
    assert reason in explained if reason else "cut:" not in explained


WIDEN, NARROW, SQUARE = Linear(256, 512), Linear(512, 256), Linear(256, 256)


@pytest.mark.parametrize(
    ("layers", "expected", "reason"),
    [
        ([Linear(256, 100), rf.Softmax()], "product", None),
        ([SiLU(), Linear(256, 10), Mish()], "stream", None),
        ([SiLU(), Linear(256, 90), BatchNorm(90).eval(), Residual(Mish()), GroupNorm(3, 90)], "product", None),
        ([Linear(256, 90), Min(0), SiLU()], "product finish", None),
        ([SQUARE, GroupNorm(8, 256), rf.MaxPool1d(2), Mish()], "product", None),
        ([SQUARE, rf.AvgPool1d(3), rf.GELU(), rf.Sum(1), Mish()], "product finish", None),
        ([SQUARE, rf.AvgPool1d(2), rf.MaxPool1d(2)], "product staged", "comes too late"),
        ([Linear(256, 90), Bias((2, 1, 1))], "product map", "grows the result to (2, 8192, 90)"),
        ([WIDEN, GroupNorm(2, 512), Mish()], "product normalise_rows", "wider than a tile"),
        ([SQUARE, GroupNorm(2, 256), GroupNorm(4, 256)], "product normalise_rows", "comes too late"),
        ([BatchNorm(256), Mish(), SQUARE], "reduce finish product", "must measure each group whole"),
        ([SQUARE, BatchNorm(256), SiLU(), SQUARE], "product finish product", "each group whole"),
        ([WIDEN, rf.LayerNorm(512), SiLU(), NARROW], "product finish product", "each group whole"),
        ([WIDEN, rf.Softmax(), rf.Max(1)], "product finish reduce", "each group whole"),
        ([Residual(WIDEN, Mish(), NARROW), SiLU()], "product product", "whole rows"),
        ([SiLU(), Residual(SQUARE)], "product", None),
        ([rf.Dropout(), Residual(SQUARE)], "draw map product", "needs its input again"),
        ([Gated(rf.Sequential(WIDEN, SiLU()), WIDEN), GroupNorm(8, 512)], "product", None),
        ([Gated(WIDEN, WIDEN), GroupNorm(4, 512)], "product normalise_rows", "a tile's 64 columns"),
        ([Gated(rf.Sequential(SQUARE, rf.Sigmoid()), Mish())], "product", None),
        ([Gated(Linear(256, 1), SQUARE)], "product product", "needs its other side"),
        ([SQUARE, Gated(Mish(), rf.Sequential())], "product", None),
    ],
)
def test_fusion_round_a_product(monkeypatch, layers, expected, reason):
    networks.force(monkeypatch, "steps")
    assert_fused(rf.Sequential(*layers), (8192, 256), expected, reason)


def test_groups_that_fit_a_tile_badly_leave_a_deep_product():
    assert kernels(rf.Sequential(Linear(64, 650), GroupNorm(10, 650)), (9000, 64), HOPPER).endswith("product")
    assert kernels(rf.Sequential(Linear(4096, 650), GroupNorm(10, 650)), (9000, 4096), HOPPER).endswith("staged")


def test_few_tiles_of_a_deep_product_are_sliced_to_fill_the_chip():
    _, product, tail = plan(Linear(100_000, 256), (256, 100_000), HOPPER).kernels
    assert tail.name == "tail"
    assert product.blocks >= 0.9 * HOPPER.sm_count


def test_a_very_deep_product_is_sliced_however_many_tiles_it_has():
    _, product, _ = plan(Linear(200_000, 128), (132 * 128, 200_000), HOPPER).kernels
    assert product.arguments["whole_tasks"] == 0


def test_one_more_row_than_a_wave_is_not_another_wave():
    _, product, _ = plan(Linear(8192, 256), (66 * 128 + 1, 8192), HOPPER).kernels
    assert product.arguments["whole_tasks"] * product.constants["ABREAST"] == HOPPER.sm_count


def test_instances_between_two_products_keep_their_running_statistics():
    model = rf.Sequential(SQUARE, rf.InstanceNorm(64, track_running_stats=True), SQUARE)
    buffers = [buffer for kernel in plan(model, (64, 64, 256), HOPPER).kernels for buffer in kernel.buffers()]
    assert any(getattr(buffer, "updated", False) for buffer in buffers)


def test_rows_past_the_coordinates_of_tma_and_cublas_are_streamed(monkeypatch):
    networks.force(monkeypatch, "steps")
    x = Tensor.dense(Port.INPUT, (2**31 + 1024, 24), Element.float16)
    assert kernels(Linear(24, 1), x, HOPPER) == kernels(Linear(24, 1), x, TURING) == "stream"


@pytest.mark.parametrize(
    ("shape", "cols", "expected"),
    [
        ((33_000, 4096), 10, "product"),
        ((33_000, 4096), 256, "product"),
        ((33_000, 4096), 4096, "pack product"),
        ((33_000, 4095), 256, "pack product"),
        ((33_000, 4095), 50, "stream"),
        ((3000, 4096), 10, "stream"),
        ((100, 100), 100, "stream"),
    ],
)
def test_a_product_of_few_columns_reads_its_input_once_where_it_can(shape, cols, expected):
    assert kernels(Linear(shape[1], cols), shape, HOPPER).removesuffix(" tail") == expected


def test_a_tall_product_packs_most_of_its_own_input():
    pack, product, *_ = plan(Linear(1024, 4096), (32768, 1024), HOPPER).kernels
    assert product.arguments["first_rows"] == 1024 == pack.blocks * pack.threads // pack.constants["PACK_TEAM"]


@pytest.mark.parametrize(
    ("depth", "strides", "skew", "expected"),
    [
        (512, (512, 1), 0, "product"),
        (509, (520, 1), 0, "product"),
        (509, (509, 1), 0, "pad product"),
        (512, (512, 1), 1, "map product"),
        (512, (1, 8192), 0, "transpose product"),
    ],
)
def test_halves_are_read_where_they_lie_if_their_rows_are_aligned(monkeypatch, depth, strides, skew, expected):
    networks.force(monkeypatch, "steps")
    x = Tensor(Port.INPUT, (8192, depth), strides, Element.float16, skew)
    assert kernels(rf.Sequential(Linear(depth, 256), GroupNorm(8, 256)), x, HOPPER) == expected


def linear_in(dtype, depth, cols):
    layer = Linear(depth, cols)
    layer.weight, layer.bias = layer.weight.astype(dtype), layer.bias.astype(dtype)
    return layer


@pytest.mark.parametrize(
    ("layers", "element", "expected", "sums"),
    [
        ([Linear(512, 256)], "float32", "cublas", "float32"),
        ([Linear(512, 32)], "float64", "cublas", "float64"),
        ([Linear(512, 256)], "float64", "cublas map", "float64"),  # which multiplies faster with no bias
        ([Linear(512, 256), SiLU()], "float32", "cublas map", "float32"),
        ([Linear(512, 256)], "float16", "cublas map", "float32"),  # its bias must not be rounded
        ([linear_in("float16", 512, 256)], "float16", "cublas", "float16"),
        ([Linear(512, 256, bias=False)], "float16", "cublas", "float16"),
        ([Linear(512, 256, bias=False), Min(1)], "float16", "cublas reduce", "float32"),
        ([linear_in("float16", 512, 256), rf.Subtract(50)], "float16", "cublas map", "float32"),
        ([linear_in("float16", 512, 256), GroupNorm(8, 256)], "float16", "cublas tail", "float32"),
        ([linear_in("float16", 512, 256), BatchNorm(256)], "float16", "cublas tail finish map", "float32"),
    ],
)
def test_cublas_adds_the_bias_and_stores_halves_where_nothing_is_lost(layers, element, expected, sums):
    model, x = rf.Sequential(*layers), Tensor.dense(Port.INPUT, (8192, 512), Element[element])
    assert kernels(model, x, TURING) == expected
    assert plan(model, x, TURING).program.launches[0].result.element.name == sums


@pytest.mark.parametrize(
    ("layer", "element", "expected"),
    [
        (linear_in("float16", 512, 256), "float16", "cublas"),
        (Linear(120, 64), "float32", "tall_network"),
        (Linear(512, 96), "float32", "transpose product"),  # cuBLAS could pass the bound on the error
        (Linear(120, 4096), "float32", "transpose pack product"),
        (Linear(512, 4), "float32", "stream"),
        (Linear(512, 4), "float64", "cublas"),
    ],
)
def test_a_transposed_input_is_turned_only_if_that_pays(layer, element, expected):
    x = Tensor.dense(Port.INPUT, (10**5, layer.in_features), Element[element], (1, 0))
    assert kernels(layer, x, HOPPER) == expected


def test_an_input_with_neither_rows_nor_columns_along_memory_is_turned_before_it_is_streamed():
    x = Tensor.dense(Port.INPUT, (8, 16, 168, 1173), Element.float32, (0, 2, 3, 1))
    assert kernels(Linear(1173, 56), x, HOPPER) == "transpose stream"


def test_only_a_group_beyond_the_chip_is_read_twice():
    assert kernels(GroupNorm(1, 1), (2, 1, 9_000_000), HOPPER) == "normalise_rows"
    assert kernels(GroupNorm(1, 1), (2, 1, 14_000_000), HOPPER) == "reduce finish map"
    assert kernels(BatchNorm(64), (64, 64, 128, 128), HOPPER) == "normalise_rows"


def test_few_rows_stream_the_weights_in_one_kernel_with_no_packed_copy():
    for rows in (1, 5, 16):
        (kernel,) = plan(rf.Sequential(Linear(4096, 4096), rf.GELU()), (rows, 4096), HOPPER).kernels
        assert kernel.name == "stream"
        assert not any(getattr(buffer, "halves", 0) for buffer in kernel.buffers())


@pytest.mark.parametrize("name", ["channels last", "groups, channels last", "instances, channels last"])
def test_channels_last_is_read_as_vectors_and_stays_so(name):
    planned = plan(build(name)[0], source(name), HOPPER)
    assert planned.output.strides == planned.input.strides
    assert reading_of(planned) == (Lanes.adjacent, 4)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["ragged rows", "rows of ten", "ragged slabs", "middle axis", "mean of ragged rows"])
def test_odd_lengths_keep_vector_loads(name, dtype):
    lanes, vector = reading_of(plan(build(name)[0], source(name, dtype), HOPPER))
    assert lanes in (Lanes.adjacent, Lanes.unaligned)
    assert vector >= 4


def test_every_order_of_layers_plans_each_layer_once_in_order():
    layers = [Linear(12, 12), GroupNorm(3, 12), BatchNorm(12), Bias(12), Residual(Min(0, keepdims=True)), Mish()]
    for order in itertools.permutations(layers):
        planned = plan(rf.Sequential(*order), (5, 12), HOPPER)
        paths = [origin.path[0] for kernel in planned.kernels for origin in kernel.layers]
        assert "".join(dict.fromkeys(paths)) == "012345"


@pytest.mark.parametrize("target", [HOPPER, TURING], ids=["hopper", "turing"])
@pytest.mark.parametrize("name", MODELS)
def test_scratch_in_use_together_never_overlaps(name, target):
    program = plan(*build(name), target).program
    uses = [{buffer for buffer in launch.buffers() if isinstance(buffer, Scratch)} for launch in program.launches]
    for at in range(len(uses)):
        live = sorted(
            set().union(*uses[: at + 1]) & set().union(*uses[at:]),
            key=lambda piece: (program.offsets[piece], piece.nbytes),
        )
        for first, second in itertools.pairwise(live):
            assert program.offsets[first] + first.nbytes <= program.offsets[second]


def test_scratch_is_reused_down_a_deep_model():
    def scratch(depth):
        return plan(rf.Sequential(*[Linear(64, 64)] * depth), (1000, 64), HOPPER).program.scratch_bytes

    assert scratch(50) == scratch(5)


def test_new_batch_sizes_and_constants_need_no_new_source():
    def model(constant):
        return rf.Sequential(
            Linear(64, 96), Divide(constant), Hardtanh(0.0, constant), GroupNorm(3, 96, eps=constant), BatchNorm(96)
        )

    for batch, constant in [(12_001, 2.0), (13_000, 0.5), (30_000, 1e-3)]:
        assert sources(model(constant), (batch, 64)) == sources(model(1.0), (16_000, 64))


@pytest.mark.parametrize(
    ("layer", "rest", "most"),
    [
        (rf.LayerNorm(768), (768,), 2),
        (rf.Softmax(1), (21, 50), 2),
        (BatchNorm(256), (256,), 14),
        (BatchNorm(16), (16,), 14),
        (rf.Mean(0), (10,), 18),
        (rf.Softmax(0), (10,), 14),
        (BatchNorm(8), (8, 32, 32), 9),
        (Linear(1024, 1024), (1024,), 16),
    ],
)
def test_a_thousand_batch_sizes_need_few_kernels(layer, rest, most):
    batches = {*range(2, 500), *np.geomspace(500, 9000, 500).astype(int).tolist()}
    assert len({each for batch in batches for each in sources(layer, (batch, *rest))}) <= most


@pytest.mark.parametrize("rows", [2, 10**6])
def test_no_text_of_the_users_reaches_the_source(rows):
    class Boom(float):
        __repr__ = __str__ = __format__ = lambda *_: "boom"

    class Count(int):
        __repr__ = __str__ = __format__ = lambda *_: "boom"

    layers = [Linear(Count(4), Count(4)), type("boom", (SiLU,), {})(), Divide(Boom(2)), GroupNorm(Count(2), 4, Boom(1))]
    layers += [rf.Pointwise(lambda x: x * Boom(2) + x ** Count(2)), rf.Dropout(Boom(0.5)), rf.MaxPool1d(Count(2))]
    model = rf.Sequential({f"*/ boom\n#error {at} /*": layer for at, layer in enumerate([*layers, Min(Count(0))])})
    assert "boom" in model.explain((rows, 4), arch="sm_90a")
    assert not any("boom" in source for source in sources(model, (Count(rows), Count(4))))


def test_explain_names_the_path_and_gives_source_on_request(monkeypatch):
    networks.force(monkeypatch, "steps")
    model, shape = rf.Sequential(Linear(41, 400), SiLU()), (10**5, 41)
    assert "split float32 product on wgmma" in model.explain(shape, arch="sm_90a")
    assert "tf32 product on wgmma" in model.explain(shape, arch="sm_90a", precision="tf32")
    assert "16-bit product on wgmma" in model.explain(np.ones(shape, np.float16), arch="sm_90a", precision="tf32")
    assert "cuBLAS (tf32" in model.explain(shape, arch="sm_80", precision="tf32")
    assert "cuBLAS (float64" in model.explain(np.ones(shape), arch="sm_90a")
    assert "cuBLAS (float32" in model.explain(np.ones(shape, np.float32), arch="sm_80")
    assert "on the host" in model.explain(np.ones(shape, np.float32))
    assert "__global__" not in model.explain(shape, arch="sm_80")
    assert "__global__" in model.explain(shape, arch="sm_80", source=True)
