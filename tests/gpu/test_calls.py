"""Calls as a guest in a CuPy program: errors, `out`, parameters, streams and graphs."""

import copy
import gc
import pickle

import numpy as np
import pytest

import rawfuse as rf
from rawfuse.runtime import gpu
from tests import networks
from tests.gpu.helpers import assert_matches, normal, run
from tests.models import build, randomised

SHARED = ["groups of 64", "skip round two", "several blocks", "long rows", "tall slabs"]


def test_bad_input_is_refused_before_statistics_change(cp):
    model = rf.Sequential(rf.BatchNorm(6), rf.Linear(6, 8), rf.GroupNorm(3, 9))
    before, x = model.state_dict(), cp.ones((4, 6), np.float32)
    with pytest.raises(ValueError, match=r"layer 2: GroupNorm\(3, 9\) wants 9 channels on axis 1, got shape \(4, 8\)"):
        model(x)
    for dtype in (np.int64, np.complex64):
        with pytest.raises(TypeError, match=f"float32 or float64, got {np.dtype(dtype)}"):
            model.children["0"](x.astype(dtype))
    with pytest.raises(ValueError, match=r"wants shape \(4, 6\), got \(4, 7\)"):
        model.children["0"](x, out=cp.empty((4, 7), np.float32))
    with pytest.raises(TypeError, match="wants a CuPy array"):
        model.children["0"](x, out=np.empty((4, 6), np.float32))
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.usefixtures("path")
def test_out_may_be_any_view_and_even_the_input(cp):
    model, shape = build("skip round two")
    x = cp.asarray(normal(*shape))
    expected, misaligned = model(x), cp.empty(x.size + 1, np.float32)[1:].reshape(shape)
    np.testing.assert_array_equal(x.get(), normal(*shape))
    for out in (cp.empty_like(x), misaligned, cp.empty(shape[::-1], np.float32).T, x):
        assert model(x, out=out) is out
        assert (out == expected).all()


@pytest.mark.usefixtures("path")
def test_assigned_parameters_show_in_the_next_call(cp):
    layer, x = rf.Linear(8, 8, bias=False), normal(3, 8)
    model = rf.Sequential(rf.Sequential(layer))
    run(model, x)
    for factor, weight in enumerate([np.eye(8), 2 * cp.eye(8, dtype=np.float32), 3 * cp.eye(8, dtype=np.float16)], 1):
        layer.weight = weight
        weight[...] = 0
        np.testing.assert_allclose(run(model, x), factor * x, rtol=1e-6)
        np.testing.assert_array_equal(layer.weight, factor * np.eye(8, dtype=weight.dtype), strict=True)


@pytest.mark.usefixtures("path")
def test_either_weight_of_a_gated_pair_can_be_replaced_and_the_old_pair_is_freed(cp):
    model, x, used = rf.Gated(rf.Linear(64, 200), rf.Linear(64, 200)), normal(150, 64), []
    for seed, layer in enumerate([*model.children.values()] * 2):
        layer.weight = normal(200, 64, seed=seed) / 8
        assert_matches(model, x)
        gc.collect()
        used.append(cp.get_default_memory_pool().used_bytes())
    assert len(set(used)) == 1


def test_kernels_that_overlap_still_see_each_others_results(cp):
    model, x = (
        rf.Sequential(*[rf.Linear(256, 256), rf.LayerNorm(256)] * 2, rf.BatchNorm(256)),
        cp.asarray(normal(300, 256)),
    )

    def iterate(wait):
        y = x
        for _ in range(100):
            y = model(y)
            wait()
        return y.get()

    np.testing.assert_array_equal(iterate(lambda: None), iterate(cp.cuda.runtime.deviceSynchronize))


def test_modes_and_loaded_state_show_in_the_next_call():
    model, shape = build("batch moments")
    x = normal(*shape)
    for mode in (True, False, True, False):
        assert_matches(model.train(mode), x)
    model.load_state_dict(build("batch moments")[0].state_dict())
    assert_matches(model, x)


def test_copies_do_not_share_running_statistics():
    norm, x = rf.BatchNorm(3), normal(5, 3)
    run(norm, x)
    copies = [copy.copy(norm), copy.deepcopy(norm), pickle.loads(pickle.dumps(norm))]
    for each in copies:
        run(each, x)
    assert [each.num_batches_tracked for each in (norm, *copies)] == [1, 2, 2, 2]


def test_eval_leaves_float64_statistics_whole():
    norm = rf.BatchNorm(1).eval()
    norm.running_mean = np.array([1700000001.25])
    run(norm, normal(2, 1))
    assert norm.running_mean == 1700000001.25


def test_a_model_deleted_mid_call_on_another_stream_still_gives_its_result(cp):
    model, x, busy = randomised(rf.Bias(1000)), cp.zeros(1000, np.float32), cp.ones((4096, 4096), np.float32)
    expected = run(model, x)
    with cp.cuda.Stream(non_blocking=True) as stream:
        for _ in range(10):
            busy @ busy
        y = model(x)
    del model
    bystanders = [cp.full(1000, np.nan, np.float32) for _ in range(50)]
    stream.synchronize()
    np.testing.assert_array_equal(y.get(), expected)
    assert all(cp.isnan(each).all() for each in bystanders)


def test_a_deleted_model_frees_its_device_memory(cp):
    gc.collect()
    used = cp.get_default_memory_pool().used_bytes()
    model, shape = build("batch moments")
    run(model, normal(*shape))
    del model
    assert cp.get_default_memory_pool().used_bytes() == used


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("name", [*SHARED, "batch moments"])
def test_a_graph_follows_its_input_and_keeps_its_parameters(cp, name):
    model, shape = build(name)
    with cp.cuda.Stream(non_blocking=True) as stream:
        x = cp.asarray(normal(*shape))
        expected = run(model, normal(*shape, seed=1))
        stream.begin_capture()  # also proves that a warm call does not synchronise
        y = model(x)
        graph = stream.end_capture()

        model.load_state_dict({key: np.zeros_like(value) for key, value in model.state_dict().items()})
        model(x)
        bystanders = [cp.full(2**size, 7, np.int8) for size in range(9, 23)]
        x.set(normal(*shape, seed=1))
        graph.launch()
        np.testing.assert_array_equal(y.get(), expected)
        assert all((each == 7).all() for each in bystanders)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("name", [*SHARED, "gated norms", "batch norms either side"])
def test_a_long_loop_follows_its_input_and_output_as_they_move(cp, name):
    model, shape = build(name)
    inputs = [cp.asarray(normal(*shape, seed=seed)) for seed in range(12)]
    expected = [run(copy.deepcopy(model), x) for x in inputs]
    outs = [cp.empty(each.shape, each.dtype) for each in expected * 2]
    for x, out in zip(inputs * 2, outs, strict=True):
        model(x, out=out)
    for out, each in zip(outs, expected * 2, strict=True):
        np.testing.assert_array_equal(out.get(), each)


def test_warm_calls_do_not_wait_for_the_device(cp):
    model, shape = build("group then batch")
    x, busy = cp.asarray(normal(*shape)), cp.ones((8192, 8192), np.float32)
    outs = [model(x) for _ in range(2)]
    for _ in range(20):
        busy @ busy
    done = cp.cuda.Event()
    done.record()
    for out in outs * 5:
        model(x, out=out)
    assert not done.done


@pytest.mark.parametrize("path", ["native", "steps", "tall", "cublas"], indirect=True)
def test_a_graph_outlives_every_cache_and_its_model(cp, path, monkeypatch):
    from rawfuse.runtime import call, launcher, prepared  # they need CuPy

    monkeypatch.setattr(prepared, "_MOST_CALLS_KEPT", 3)
    model, shape = networks.build("blocks")
    with cp.cuda.Stream(non_blocking=True) as stream:
        x = cp.asarray(normal(*shape))
        expected = [model(x).get() for _ in range(5)][-1]
        stream.begin_capture()
        y = model(x)
        graph = stream.end_capture()

        for rows in range(100, 110):
            model(x[:rows])
        assert len(call._calls[id(model)].prepared) == 3 >= len(call._calls[id(model)].checked)
        del model
        launcher._compile.cache_clear()
        cp.clear_memo()
        gc.collect()
        cp.get_default_memory_pool().free_all_blocks()
        bystanders = [cp.full(2**size, 7, np.int8) for size in range(9, 23)]
        graph.launch()
        np.testing.assert_array_equal(y.get(), expected)
        assert all((each == 7).all() for each in bystanders)


def test_a_model_can_be_deleted_during_a_capture(cp):
    model, other, x = rf.Add(1), rf.Linear(4, 4), cp.zeros(4, np.float32)
    model(x), other(x).get()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        y = model(x)
        del other
        gc.collect()
        stream.end_capture().launch()
        assert (y.get() == 1).all()


def test_a_mode_set_on_an_inner_layer_shows_in_a_warm_call():
    model, x = rf.Sequential(rf.Sequential(drop := rf.Dropout(seed=1))), normal(9, 9)
    for training in (False, True, False):
        drop.training = training
        for _ in range(3):
            assert (run(model, x) == x).all() != training


def test_a_brief_kernel_follows_its_arrays_once_it_has_graphs(cp, monkeypatch):
    from cuda.bindings import driver

    built, instantiate = [], driver.cuGraphInstantiate
    monkeypatch.setattr(driver, "cuGraphInstantiate", lambda *given: built.append(True) or instantiate(*given))
    model, inputs, outs = rf.Add(1), cp.zeros((3, 1000), np.float32), cp.zeros((2, 1000), np.float32)
    with cp.cuda.Stream():
        for call in range(300):
            inputs[call % 3] = call
            assert (model(inputs[call % 3], out=outs[call % 2]) == call + 1).all()
    assert len(built) == 6


def test_each_call_and_each_replay_draws_the_mask_that_the_host_does(cp):
    layer, x = rf.Dropout(0.4, seed=9), normal(50, 77)
    on_host = copy.deepcopy(layer)
    with cp.cuda.Stream(non_blocking=True) as stream:
        on_device = cp.asarray(x)
        for _ in range(2):
            expected = layer.reference(x)
            np.testing.assert_array_equal(expected == 0, on_host(x) == 0)
            np.testing.assert_allclose(layer(on_device).get(), expected, rtol=1e-6)
        stream.begin_capture()
        y = layer(on_device)
        graph = stream.end_capture()
        for _ in range(2):
            graph.launch()
            np.testing.assert_allclose(y.get(), on_host(x), rtol=1e-6)
    np.testing.assert_array_equal(layer(x), on_host(x))
    np.testing.assert_allclose(run(layer, x), on_host(x), rtol=1e-6)


def test_explain_names_the_path_taken(cp, path):
    split = gpu.device_target(gpu.current_device()).split_product
    assert ("wgmma" if split else "cuBLAS") in rf.Linear(800, 800).explain(cp.ones((2000, 800), np.float32))
