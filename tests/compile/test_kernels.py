"""NVRTC builds every planned kernel for each kind of GPU. Needs none."""

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.demo.workloads import HEADLINE
from rawfuse.plan import plan, typical_target
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Kernel
from rawfuse.plan.memory import Address, Port, Tensor
from rawfuse.plan.packing import Form, Packing
from rawfuse.plan.schedule.warpgroups import launched_like_product
from rawfuse.runtime.layout import input_tensor
from tests import models, networks, tilings
from tests.compile.nvrtc import build
from tests.functions import ACTIVATIONS, FUNCTIONS
from tests.random_models import for_random_cases

ARCHITECTURES = ["sm_75", "sm_80", "sm_90a", "sm_120"]


def assert_builds(kernels, arch):
    for kernel in kernels:
        built = build(kernel, arch)
        assert built.cubin.startswith(b"\x7fELF")
        assert "warning" not in built.log
        # An SM must hold as many blocks as the plan counts on, each with the driver's kilobyte.
        shared_bytes = built.static_shared_bytes + kernel.shared_bytes + 1024
        assert shared_bytes * kernel.constants.get("RESIDENT", 1) <= typical_target(arch).shared_bytes_per_sm
        if kernel.name == "product":
            # Splitting the input in registers leaves none to spare, so a few counters are reloaded once a tile.
            assert built.spilled_bytes <= (64 if kernel.constants["RAW_INPUT"] else 0)
            assert "Potential Performance Loss" not in built.log  # a serialised wgmma, or an ignored setmaxnreg
        if kernel.name == "tall_network":
            assert "Potential Performance Loss" not in built.log


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("workload", HEADLINE, ids=lambda workload: workload.name)
def test_headline(workload, arch):
    assert_builds(plan(workload.build(), workload.shape, typical_target(arch)).kernels, arch)


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", models.MODELS)
def test_model(name, arch):
    assert_builds(plan(models.build(name)[0], models.source(name), typical_target(arch)).kernels, arch)


@pytest.mark.parametrize("name", models.PRODUCTS)
def test_model_that_is_not_streamed(monkeypatch, name):
    tilings.force(monkeypatch, "widest, raw")
    assert_builds(plan(models.build(name)[0], models.source(name), typical_target("sm_90a")).kernels, "sm_90a")


@pytest.mark.parametrize("number", range(len(models.MODELS)))
def test_model_in_another_dtype(number):
    name, dtype = list(models.MODELS)[number], ["float16", "bfloat16", "float64"][number % 3]
    arch = ["sm_75", "sm_90a"][number % 2]
    assert_builds(plan(models.build(name)[0], models.source(name, dtype), typical_target(arch)).kernels, arch)


@pytest.mark.parametrize("seed", range(2))
def test_random_models(seed):
    def builds(case):
        planned = case.plan(typical_target("sm_90a"))
        assert_builds(planned.kernels, planned.target.arch)

    for_random_cases(builds, 25, seed, shrink=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_and_activation(dtype):
    model = rf.Sequential(*map(rf.Pointwise, FUNCTIONS.values()), *ACTIVATIONS)
    assert_builds(plan(model, input_tensor(model, np.ones(4, dtype)), typical_target("sm_90a")).kernels, "sm_90a")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_64_bit_indices(arch):
    model = rf.Sequential(rf.GroupNorm(1, 8), rf.BatchNorm(8), rf.Linear(8192, 512), rf.Bias((2, 1, 1, 1)))
    kernels = plan(model, (2**20, 8, 8192), typical_target(arch)).kernels
    for layer in (rf.Softmax(1), rf.Softmax(0), rf.MaxPool1d(2), rf.Dropout(), rf.Linear(8192, 4)):
        kernels += plan(layer, (2**16, 8, 8192), typical_target(arch)).kernels
    kernels += plan(rf.Linear(8191, 4), (2**19, 8191), typical_target(arch)).kernels
    assert {"normalise_rows", "normalise_columns", "staged", "stream", "reduce", "map"} <= {
        kernel.name for kernel in kernels if kernel.wide_index
    }
    assert_builds(kernels, arch)


def test_64_bit_indices_in_a_network():
    (kernel,) = plan(networks.build("blocks")[0], (2**28, 30), typical_target("sm_90a")).kernels
    assert kernel.wide_index
    assert_builds([kernel], "sm_90a")


@pytest.mark.parametrize("halves", [1, 2])
def test_weight_packing(halves):
    launches = Packing(100, Form(999, halves)).pack_weights()
    assert_builds([launch for launch in launches if isinstance(launch, Kernel)], "sm_90a")


@pytest.mark.parametrize("abreast", [1, 2])
def test_placement_probe(abreast):
    kernel = launched_like_product("locate", 1, abreast, 0).extended({}, {"places": Address(Port.OUTPUT)})
    assert_builds([kernel], "sm_90a")


@pytest.mark.parametrize("kind", tilings.KINDS)
@pytest.mark.parametrize("name", tilings.TAILS)
def test_every_tiling_in_every_precision(monkeypatch, name, kind):
    tilings.force(monkeypatch, kind)
    model, target = rf.Sequential(*tilings.TAILS[name]()), typical_target("sm_90a")
    for element, tf32 in [(Element.float32, False), (Element.float32, True), (Element.bfloat16, False)]:
        assert_builds(plan(model, Tensor.dense(Port.INPUT, tilings.SHAPE, element), target, tf32).kernels, "sm_90a")


@pytest.mark.parametrize("kind", ["tall", "short"])
@pytest.mark.parametrize("name", networks.NETWORKS)
def test_network(monkeypatch, name, kind):
    networks.force(monkeypatch, kind)
    model, shape = networks.build(name)
    assert_builds(plan(model, shape, typical_target("sm_90a")).kernels, "sm_90a")


@pytest.mark.parametrize("kind", networks.KINDS)
def test_every_kind_of_network_in_every_precision(monkeypatch, kind):
    networks.force(monkeypatch, kind)
    (model, shape), target = networks.build("blocks"), typical_target("sm_90a")
    for element, tf32 in [(Element.float32, False), (Element.float32, True), (Element.bfloat16, False)]:
        assert_builds(plan(model, Tensor.dense(Port.INPUT, shape, element), target, tf32).kernels, "sm_90a")
