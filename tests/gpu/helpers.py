import numpy as np

from rawfuse.runtime import gpu
from rawfuse.runtime.gpu import require
from tests import paths
from tests.models import MODELS, memory_order

# For each output, and for the norm of them all.
TOLERANCES = {"float64": (1e-11, 1e-13), "float32": (1e-4, 2e-6), "float16": (1e-2, 1e-3), "bfloat16": (8e-2, 8e-3)}
BOUNDS = {"float32": 1e-5, "tf32": 1.5e-3}  # on a product's outputs, as a share of Σ|x||w| + |b|
_FENCE = 512  # bytes


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def take_path(monkeypatch, path):
    target = paths.force(monkeypatch, path, gpu.device_target(gpu.current_device()))
    monkeypatch.setattr(gpu, "device_target", lambda device: target)


def run(model, x, precision="float32"):
    """The kernels' result on the host. Whatever they leave unwritten, in the result or in scratch, is NaN.

    They must write nothing just outside either.
    """
    cp, blocks = require("cupy"), []

    def poisoned(nbytes):
        memory = cp.get_default_memory_pool().malloc(_FENCE + nbytes + _FENCE)
        memory.memset_async(0xFF, _FENCE + nbytes + _FENCE, cp.cuda.get_current_stream())
        blocks.append(cp.ndarray(_FENCE + nbytes + _FENCE, np.uint8, memory))
        return memory + _FENCE

    x = cp.asarray(x)
    with cp.cuda.using_allocator(poisoned):
        y = model(x, precision=precision)
    for block in blocks:
        assert block[:_FENCE].get().min() == block[-_FENCE:].get().min() == 0xFF, "a kernel wrote out of bounds"
    blocks.clear()
    return y.get()


def relative_error(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def assert_matches(model, x, precision="float32"):
    exact = model.reference(x)
    y = run(model, x, precision)
    assert (y.shape, y.dtype) == (exact.shape, np.int64 if model.gives_indices else x.dtype)
    each, overall = TOLERANCES["float16" if precision == "tf32" else x.dtype.name]
    np.testing.assert_allclose(y.astype(float), exact, rtol=each, atol=each)
    assert np.linalg.norm(y.astype(float) - exact) <= overall * np.linalg.norm(exact)


def input_for(name, dtype=np.float32):
    """On the device, in the order that the model of that name asks for."""
    order, shape = memory_order(name), MODELS[name][0]
    values = np.random.default_rng(0).standard_normal([shape[axis] for axis in order]).astype(dtype)
    return require("cupy").asarray(values).transpose(np.argsort(order).tolist())
