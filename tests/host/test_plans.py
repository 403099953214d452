"""Fusion by exact kernel count, working memory, and what `explain` says."""

import itertools
import math

import numpy as np
import pytest

import rawfuse as rf
from rawfuse import BatchNorm, Bias, Divide, GroupNorm, Hardtanh, Linear, Min, Mish, Residual, SiLU
from rawfuse.demo.workloads import HEADLINE
from rawfuse.kernels import assemble
from rawfuse.plan import plan, typical_target
from rawfuse.plan.launches import Fill, Gemm
from rawfuse.plan.memory import Scratch
from tests.models import MODELS, build

HOPPER, TURING = typical_target("sm_90a"), typical_target("sm_75")
WORKLOADS = {workload.name: workload for workload in HEADLINE}


def kernels(model, shape, target):
    launches = [launch for launch in plan(model, shape, target).program.launches if not isinstance(launch, Fill)]
    return " ".join("cublas" if isinstance(launch, Gemm) else launch.name for launch in launches)


def sources(model, shape):
    return [assemble(kernel).source for kernel in plan(model, shape, HOPPER).kernels]


@pytest.mark.parametrize(
    ("name", "expected", "intermediates"),
    [
        ("swish_groupnorm", "pack product", 0),
        ("batchnorm_swish", "pack product reduce map", 1),
        ("groupnorm_min", "pack product reduce map", 0),
        ("mish_groupnorm", "pack product", 0),
    ],
)
def test_linear_headline(name, expected, intermediates):
    model, shape = WORKLOADS[name].build(), WORKLOADS[name].shape
    assert kernels(model, shape, HOPPER) == expected
    assert kernels(model, shape, TURING) == expected.replace("pack product", "cublas tail")
    packed_input, product = 4 * math.prod(shape), 4 * shape[0] * model.children["0"].out_features
    assert plan(model, shape, HOPPER).program.scratch_bytes <= packed_input + (intermediates + 0.07) * product


def test_groupnorm_4d_is_one_kernel_with_under_a_hundredth_of_extra_memory():
    model, shape = WORKLOADS["groupnorm_4d"].build(), WORKLOADS["groupnorm_4d"].shape
    assert kernels(model, shape, HOPPER) == "normalise"
    assert plan(model, shape, HOPPER).program.scratch_bytes < 0.01 * 4 * math.prod(shape)


@pytest.mark.parametrize(
    ("layers", "expected", "reason"),
    [
        ([], "map", None),
        ([SiLU(), Bias((5, 1, 1)), Residual(Mish(), Residual())], "map", None),
        ([SiLU()] * 33, "map map", "at most 32 pointwise stages"),
        ([SiLU(), GroupNorm(4, 256), Mish()], "normalise", None),
        ([SiLU(), Min(1), Mish()], "reduce", None),
        ([BatchNorm(256).eval(), SiLU()], "map", None),
        ([SiLU(), BatchNorm(256), Mish()], "reduce map", "must measure the whole batch"),
        ([GroupNorm(4, 256), Min(1)], "normalise reduce", "needs a kernel of its own"),
        ([SiLU(), Linear(256, 90), BatchNorm(90).eval(), Residual(Mish()), GroupNorm(3, 90)], "pack product", None),
        ([Linear(256, 90), Min(0), SiLU()], "pack product reduce", None),
        ([Linear(256, 90), Bias((2, 1, 1))], "pack product map", "grows the result to (2, 64, 90)"),
        ([Linear(256, 512), GroupNorm(2, 512)], "pack product normalise", "wider than a tile"),
        ([Linear(256, 64), GroupNorm(2, 64), GroupNorm(4, 64)], "pack product normalise", "second norm"),
        ([Linear(256, 8), BatchNorm(8), SiLU(), Linear(8, 8)], "pack product reduce pack product", "whole batch"),
        ([Residual(Linear(256, 9), Mish(), Linear(9, 256)), SiLU()], "pack product pack product", "whole rows"),
        ([SiLU(), Residual(Linear(256, 256))], "map pack product", "needs its input again"),
    ],
)
def test_fusion(layers, expected, reason):
    model = rf.Sequential(*layers)
    assert kernels(model, (64, 256), HOPPER) == expected
    explained = model.explain((64, 256), arch="sm_90a")
    assert reason in explained if reason else "cut:" not in explained


def test_groups_that_fit_a_tile_badly_leave_a_deep_product():
    assert kernels(rf.Sequential(Linear(64, 650), GroupNorm(10, 650)), (9000, 64), HOPPER) == "pack product"
    deep = rf.Sequential(Linear(4096, 650), GroupNorm(10, 650))
    assert kernels(deep, (9000, 4096), HOPPER) == "pack product normalise"


def test_few_tiles_of_a_deep_product_are_sliced_to_fill_the_chip():
    _, product, tail = plan(Linear(8192, 512), (256, 8192), HOPPER).kernels
    assert (tail.name, product.blocks) == ("tail", 128)


def test_only_a_group_beyond_the_chip_is_read_twice():
    assert kernels(GroupNorm(1, 1), (2, 1, 12_000_000), HOPPER) == "normalise"
    assert kernels(GroupNorm(1, 1), (2, 1, 14_000_000), HOPPER) == "reduce reduce normalise"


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
        live = sorted(set().union(*uses[: at + 1]) & set().union(*uses[at:]), key=program.offsets.get)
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

    for batch, constant in [(7, 2.0), (1001, 0.5), (30_000, 1e-3)]:
        assert sources(model(constant), (batch, 64)) == sources(model(1.0), (128, 64))


def test_a_layers_name_never_reaches_the_source():
    model = rf.Sequential({"*/ boom /*": Linear(4, 4), "boom\n": SiLU()})
    assert "boom" in model.explain((2, 4), arch="sm_90a")
    assert not any("boom" in source for source in sources(model, (2, 4)))


def test_explain_names_the_path_and_gives_source_on_request():
    model = rf.Sequential(Linear(4, 4), SiLU())
    assert "wgmma" in model.explain((2, 4), arch="sm_90a")
    assert "cuBLAS" in model.explain(np.ones((2, 4), np.float32), arch="sm_80")
    assert "on the host" in model.explain(np.ones((2, 4), np.float32))
    assert "__global__" not in model.explain((2, 4), arch="sm_80")
    assert "__global__" in model.explain((2, 4), arch="sm_80", source=True)
