"""Models among other tools on the GPU: other libraries' arrays, files, pickle, dask and profilers."""

import copy
import pickle
import time
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import rawfuse as rf
from tests import every_layer
from tests.cluster import assert_maps_blocks
from tests.gpu.helpers import assert_matches, normal, run
from tests.models import build
from tests.producers import OnStreamByDlpack, OnStreamByExchange, OnStreamByInterface

EXPORTS = sorted(Path(__file__).parents[1].glob("fixtures/pytorch/*-dynamo20.onnx"))
producers = pytest.mark.parametrize("producer", [OnStreamByDlpack, OnStreamByExchange, OnStreamByInterface])


def keep_busy(busy):
    for _ in range(10):
        busy @ busy


@producers
@pytest.mark.parametrize("on_null_stream", [False, True])
def test_a_foreign_array_is_read_in_place_once_its_stream_has_written_it(cp, producer, on_null_stream):
    model, x, busy = rf.Add(1), cp.zeros((1000, 2000), np.float32)[:, ::2], cp.ones((8192, 8192), np.float32)
    out, theirs, allocations = model(x), cp.cuda.Stream(non_blocking=True), []
    with theirs:
        busy @ busy, x.fill(0)
    cp.cuda.Device().synchronize()
    with theirs:
        keep_busy(busy)
        x.fill(5)
    with cp.cuda.Stream.null if on_null_stream else cp.cuda.Stream(non_blocking=True):
        with cp.cuda.using_allocator(allocations.append):
            model(producer(x, theirs), out=out)
        assert not theirs.done  # so the host did not wait
        assert (out.get() == 6).all()
    assert not allocations


@producers
def test_a_foreign_array_is_kept_until_it_has_been_read(cp, producer):
    model, x, busy = rf.Add(1), cp.zeros(1000, np.float32), cp.ones((8192, 8192), np.float32)
    model(x).get()
    memory = weakref.ref(x)
    with cp.cuda.Stream(non_blocking=True) as ours:
        keep_busy(busy)
        model(producer(x, cp.cuda.Stream.null))
        del x
        assert memory() is not None
        ours.synchronize()
    for _ in range(1000):
        time.sleep(0.01 * (memory() is not None))
    assert memory() is None


@producers
def test_a_call_on_a_foreign_array_can_be_captured(cp, producer):
    model, x = rf.Add(1), cp.zeros(1000, np.float32)
    foreign = producer(x, cp.cuda.Stream(non_blocking=True))
    with cp.cuda.Stream(non_blocking=True) as ours:
        model(foreign)
        ours.begin_capture(cp.cuda.runtime.streamCaptureModeGlobal)
        y = model(foreign)
        time.sleep(0.1)  # while the first call's array is let go
        graph = ours.end_capture()
        x.fill(2)
        graph.launch()
        assert (y.get() == 3).all()


@producers
def test_out_may_overlap_a_foreign_array(cp, producer):
    memory = cp.arange(2**22 + 1024, dtype=np.float32)
    rf.Add(0.5)(producer(memory[4:-1020], cp.cuda.get_current_stream()), out=memory[1024:])
    assert (memory[1024:] == cp.arange(2**22) + 4.5).all()


@producers
def test_everything_that_takes_an_array_takes_a_foreign_one(cp, producer):
    layer, x = rf.Linear(8, 8), cp.asarray(normal(8, 8))
    foreign = producer(x, cp.cuda.get_current_stream())
    layer.weight = foreign
    np.testing.assert_array_equal(layer.reference(foreign), layer.reference(x))
    np.testing.assert_array_equal(layer.weight, x.get())
    assert layer.explain(foreign) == layer.explain(x)
    assert rf.check(layer, foreign)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_foreign_arrays_at_one_address_keep_their_own_dtype_and_layout(cp, dtype):
    x = cp.asarray(normal(6, 6).astype(dtype))
    for view in (x, x.T, x[:3], x[:, ::2], x[0], x[0, 0, ...]):
        y = rf.Identity()(OnStreamByExchange(view, cp.cuda.Stream.null))
        np.testing.assert_array_equal(y.get(), view.get(), strict=True)


def test_a_model_that_has_run_is_saved_and_pickled_with_its_state_and_no_caches(cp, tmp_path):
    model, x = every_layer.build(), cp.asarray(every_layer.INPUT)
    size = len(pickle.dumps(model))
    assert rf.check(model, x)
    model(x)
    rf.save(model, tmp_path / "model.safetensors")
    twins = [rf.load(tmp_path / "model.safetensors"), pickle.loads(data := pickle.dumps(model)), copy.deepcopy(model)]
    assert b"cupy" not in data
    assert len(data) < 1.1 * size
    expected = run(model, x)
    for twin in twins:
        np.testing.assert_array_equal(run(twin, x), expected)


def test_dask_maps_a_model_over_blocks(cp):
    assert_maps_blocks(cp)


@pytest.mark.parametrize("file", EXPORTS, ids=lambda file: file.stem)
def test_an_imported_model(file):
    _, *rest = (axis.dim_value for axis in onnx.load(file).graph.input[0].type.tensor_type.shape.dim)
    assert_matches(rf.from_onnx(file), normal(77, *rest))


def test_under_a_profiler_each_step_is_a_named_range(cp, monkeypatch):
    model, shape = build("gated norms")
    x, marks = cp.asarray(normal(*shape)), []
    expected = run(copy.deepcopy(model), x)
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "")
    monkeypatch.setattr("cupy.cuda.nvtx.RangePush", marks.append)
    monkeypatch.setattr("cupy.cuda.nvtx.RangePop", lambda: marks.append(None))
    for _ in range(4):
        marks.clear()
        np.testing.assert_array_equal(model(x).get(), expected)
    steps = model.explain(x).count("\nstep ")
    assert marks[1::2] == [None] * steps
    assert [mark[:14] for mark in marks[::2]] == [f"rawfuse step {number + 1}" for number in range(steps)]
    assert "1.0: BatchNorm(50)" in marks[0]
