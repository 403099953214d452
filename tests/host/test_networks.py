"""Which runs of layers become one kernel, and what that kernel is given."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse import Linear, ReLU
from rawfuse.kernels import assemble
from rawfuse.plan import plan
from rawfuse.plan.elements import Element
from rawfuse.plan.memory import Port, Tensor
from tests.host.test_plans import HOPPER, TURING, kernels, sources
from tests.networks import NETWORKS, build, force, mlp


def plain(*widths):
    return rf.Sequential(*mlp(widths, lambda _: ReLU()))


@pytest.mark.parametrize("kind", ["tall", "short"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_one_kernel_that_names_every_linear(monkeypatch, name, kind):
    force(monkeypatch, kind)
    model, shape = build(name)
    (kernel,) = plan(model, shape, HOPPER).program.launches
    assert kernel.name == f"{kind}_network"
    assert {path for path, layer in model.walk() if isinstance(layer, Linear)} <= {each.path for each in kernel.layers}


@pytest.mark.parametrize(
    ("widths", "rows", "expected"),
    [
        ((25, 128, 128, 198), 1, "short_network"),
        ((25, 128, 128, 198), 500, "short_network"),
        ((25, 128, 128, 198), 10**6, "tall_network"),
        ((256, 256, 256, 1), 10**6, "tall_network"),
        ((512, 512, 512, 512), 100, "short_network"),
        ((512, 512, 512, 512), 1, "stream stream stream"),
        ((784, 256, 128, 10), 10**6, "product tall_network"),
        ((433, 32, 32, 10), 10**6, "tall_network"),
        ((64, 64, 64, 2000, 64, 64, 64), 10**5, "tall_network product product tall_network"),
        ((24, 24), 10**6, "tall_network"),
        ((24, 24), 2000, "product"),
        ((16, 16), 10**6, "shallow"),
        ((3, 8, 3), 100, "short_network"),
    ],
)
def test_the_planner_chooses_by_width_and_batch(widths, rows, expected):
    assert kernels(plain(*widths), (rows, widths[0]), HOPPER).replace("pack ", "") == expected


@pytest.mark.parametrize(
    "between",
    [
        rf.BatchNorm(64),
        rf.Softmax(0),
        rf.Residual(rf.Mean(0, keepdims=True)),
        rf.Residual(rf.Mean(1)),  # one value a row, added along the columns
        rf.Bias((2, 1, 1)),
    ],
    ids=repr,
)
def test_a_layer_that_mixes_rows_ends_a_network(between):
    launches = plan(rf.Sequential(plain(64, 64, 64), between, plain(64, 64, 64)), (64, 64), HOPPER).kernels
    assert not any({"0", "2"} <= {origin.path[0] for origin in kernel.layers} for kernel in launches)


def test_a_value_that_is_needed_after_a_network_is_its_result():
    model = rf.Sequential(plain(64, 64, 64), rf.Residual(plain(64, 64, 64), rf.BatchNorm(64)))
    assert kernels(model, (100, 64), HOPPER).startswith("short_network ")
    assert {origin.path[0] for origin in plan(model, (100, 64), HOPPER).kernels[0].layers} == {"0"}


def test_a_network_that_is_too_large_for_one_kernel_is_several():
    square = Linear(256, 256)
    nested = rf.Residual(square, rf.Residual(square, rf.Residual(square, square)))
    launches = kernels(rf.Sequential(plain(128, 128, 128, 128, 128, 256), nested), (10**5, 128), HOPPER)
    assert launches.startswith("tall_network ")
    assert kernels(plain(*range(250, 224, -2)), (10**5, 250), HOPPER) == "tall_network tall_network"


def test_a_wide_input_with_layers_before_its_product_is_not_sliced():
    model = rf.Sequential(rf.SiLU(), plain(433, 200, 200, 4))
    assert kernels(model, (10**5, 433), HOPPER) == "pack product tall_network"


def test_other_gpus_and_float64_run_step_by_step():
    assert "network" not in kernels(plain(8, 8, 8), (100, 8), TURING)
    assert "network" not in kernels(plain(8, 8, 8), Tensor.dense(Port.INPUT, (100, 8), Element.float64), HOPPER)


@pytest.mark.parametrize("rows", [10, 10**5])
def test_depth_adds_arguments_but_no_code(rows):
    shallow, deep = (sources(plain(*[32] * depth), (rows, 32)) for depth in (5, 30))
    assert len(shallow) == len(deep) == 1
    assert len(deep[0]) < 1.001 * len(shallow[0])


@pytest.mark.parametrize("rows", [10, 10**5])
@pytest.mark.parametrize("layers", [[], [rf.Add(1.0)] * 30, [rf.LayerNorm(8)], [rf.BatchNorm(8).eval()] * 10])
def test_a_very_deep_network_is_cut_where_its_arguments_would_not_fit(rows, layers):
    launches = plan(rf.Sequential(*[Linear(8, 8, bias=False), *layers] * 300), (rows, 8), HOPPER).kernels
    assert len(launches) < 100
    assert all(len(assemble(kernel).arguments.template) <= 32_764 for kernel in launches)


def test_any_batch_size_needs_one_of_a_few_kernels():
    batches = {*range(1, 300), *np.geomspace(300, 10**6, 100).astype(int).tolist()}
    model = plain(25, 128, 128, 198)
    assert len({each for batch in batches for each in sources(model, (batch, 25))}) <= 10


def test_explain_names_the_network():
    model = plain(80, 80, 80)
    assert "network on few rows" in model.explain((5, 80), arch="sm_90a")
    assert "network on wgmma" in model.explain((10**6, 80), arch="sm_90a")
