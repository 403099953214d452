"""Many threads and streams, other programs' kernels, and long runs."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import psutil
import pytest

import rawfuse as rf
from tests import models, networks
from tests.gpu.helpers import normal, run
from tests.models import randomised

pytestmark = pytest.mark.timeout(600, method="thread")  # a signal cannot interrupt a wait for the GPU

THREADS = 8

# Between them, every way in which blocks wait for each other.
SHARED = {
    "a norm of the whole grid": lambda: (randomised(rf.GroupNorm(1, 4)), (3, 4, 1_000_000)),
    "two such norms": lambda: (rf.Sequential(rf.Softmax(1), rf.LayerNorm((6000, 135), 1e-9)), (4, 6000, 135)),
    "a product that packs ahead": lambda: (rf.Sequential(rf.Linear(1024, 2048), rf.Max(1)), (9000, 1024)),
    "slices of K": lambda: models.build("slices of K"),
    "several steps": lambda: models.build("layer norm between two"),
    "a short network": lambda: networks.build("blocks"),
    "a tall network": lambda: (networks.build("airfoil")[0], (30_000, 25)),
}

_OCCUPY = """
extern "C" __global__ void occupy(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;);
}"""


@contextmanager
def beside_a_long_kernel(cp):
    """On half the SMs, it holds so much shared memory and so many threads that few of our blocks fit beside it."""
    kernel, done, device = cp.RawKernel(_OCCUPY, "occupy"), threading.Event(), cp.cuda.Device()
    kernel.max_dynamic_shared_size_bytes = shared = device.attributes["MaxSharedMemoryPerBlockOptin"]

    def occupy():
        with device, cp.cuda.Stream(non_blocking=True) as stream:
            while not done.is_set():
                kernel((device.attributes["MultiProcessorCount"] // 2,), (1024,), (np.int64(2e8),), shared_mem=shared)
                stream.synchronize()

    with ThreadPoolExecutor(1) as pool:
        occupying = pool.submit(occupy)
        try:
            yield
        finally:
            done.set()
        occupying.result()


def on_own_streams(cp, work):
    """Each thread's result of `work(number)`. They start together."""
    start = threading.Barrier(THREADS)

    def on_stream(number):
        with cp.cuda.Stream(non_blocking=True) as stream:
            start.wait()
            result = work(number)
            stream.synchronize()
            return result

    cp.cuda.Device().synchronize()
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(on_stream, range(THREADS)))


@pytest.mark.parametrize(
    ("path", "foreign"), [("native", False), ("native", True), ("cublas", False)], indirect=["path"]
)
@pytest.mark.parametrize("name", SHARED)
def test_threads_on_their_own_streams_get_the_serial_bits(cp, path, name, foreign):
    model, shape = SHARED[name]()
    inputs = [cp.asarray(normal(*shape, seed=seed)) for seed in range(THREADS)]
    with beside_a_long_kernel(cp) if foreign else nullcontext():
        cold, warm = (on_own_streams(cp, lambda at: [model(inputs[at]) for _ in range(6)]) for _ in range(2))
    for x, first, later in zip(inputs, cold, warm, strict=True):
        serial = model(x).view(np.int32)
        assert all((y.view(np.int32) == serial).all() for y in first + later)
    assert rf.check(model, inputs[0])


def test_threads_with_changing_batch_sizes_evict_each_others_plans(cp, monkeypatch):
    monkeypatch.setattr("rawfuse.runtime.prepared._MOST_CALLS_KEPT", 4)
    model, x = models.build("grown minimum")[0], cp.asarray(normal(140, 64))
    sizes = np.random.default_rng(0).integers(130, 140, (THREADS, 60)).tolist()
    results = on_own_streams(cp, lambda number: [model(x[:rows]) for rows in sizes[number]])
    serial = {rows: model(x[:rows]).get() for rows in range(130, 140)}
    for rows, y in zip(np.ravel(sizes), (y for each in results for y in each), strict=True):
        np.testing.assert_array_equal(y.get(), serial[rows])


def test_a_call_sees_all_of_a_state_or_none_while_another_thread_loads(cp):
    model, x = rf.Sequential(models.linear(np.zeros((600, 512))), rf.Bias(600)), cp.ones((1000, 512), np.float32)

    def work(number):
        for value in range(1, 20) if number == 0 else ():
            model.load_state_dict({"0.weight": np.full((600, 512), float(value)), "1.bias": np.full(600, float(value))})
            assert (model(x) == 513 * value).all()
        return [model(x) for _ in range(40)]

    for results in on_own_streams(cp, work):
        assert all(y.min() == y.max() and y.max() % 513 == 0 for y in results)


@pytest.mark.parametrize("batch_norm", [False, True], ids=["one kernel", "several kernels"])
def test_100_000_calls_with_changing_batch_sizes_do_not_grow(cp, batch_norm):
    model = rf.Sequential(rf.Linear(32, 48), (rf.BatchNorm if batch_norm else rf.LayerNorm)(48), rf.Linear(48, 8))
    x, generator, pool = cp.asarray(normal(700, 32)), np.random.default_rng(0), cp.get_default_memory_pool()
    sizes = np.arange(300, 700)  # more than a model keeps plans for

    def memory_after(batches):
        for rows in batches:
            model(x[:rows])
        cp.cuda.Device().synchronize()
        gc.collect()
        return pool.used_bytes(), pool.total_bytes(), psutil.Process().memory_info().rss

    def drawn(calls):
        return np.where(
            generator.random(calls) < 0.02, generator.choice(sizes, calls), generator.choice(sizes[::8], calls)
        )

    # Drawn beforehand and kept as arrays, since as a list they would themselves take 4 MB.
    warming, later = np.concatenate([np.repeat(sizes[::-1], 4), drawn(20_000)]), drawn(100_000)
    used, held, host = memory_after(warming)
    later_used, later_held, later_host = memory_after(later)
    assert later_used <= used
    assert later_held <= held
    assert later_host - host < 4 << 20  # one leaked tuple a call would be more
    np.testing.assert_allclose(run(copy.deepcopy(model), x), model.reference(x), rtol=1e-4, atol=1e-4)
