import numpy as np

from rawfuse.runtime.gpu import require


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def run(model, x):
    """The kernels' result on the host. Whatever they leave unwritten, in the result or in scratch, is NaN."""
    cp = require("cupy")

    def poisoned(nbytes):
        memory = cp.get_default_memory_pool().malloc(nbytes)
        memory.memset_async(0xFF, nbytes, cp.cuda.get_current_stream())
        return memory

    x = cp.asarray(x)
    with cp.cuda.using_allocator(poisoned):
        return model(x).get()


def relative_error(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def assert_matches(model, x):
    exact = model.reference(x)
    y = run(model, x)
    assert (y.shape, y.dtype) == (exact.shape, np.float32)
    np.testing.assert_allclose(y, exact, rtol=1e-4, atol=1e-4)
    assert np.linalg.norm(y - exact) <= 2e-6 * np.linalg.norm(exact)
