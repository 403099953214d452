"""What the examples share: CuPy if there is a GPU and NumPy if not, and a clock."""

import time
from importlib.util import find_spec

import numpy as np

xp = np
if find_spec("cupy"):
    import cupy

    xp = cupy if cupy.is_available() else np
ON_GPU = xp is not np


def to_numpy(array):
    return array.get() if ON_GPU else array


def timed(label, function, calls=5):
    """Prints the median time of warm calls, and returns the result."""
    result, times = function(), []
    for _ in range(calls):
        if ON_GPU:
            xp.cuda.Device().synchronize()
        start = time.perf_counter()
        function()
        if ON_GPU:
            xp.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    print(f"{label}: {1e3 * np.median(times):.2f} ms")
    return result


def compare(label, ours, theirs, tolerance):
    difference = np.abs(to_numpy(ours) - theirs).max()
    print(f"{label} differs by at most {difference:.1e}")
    if not difference <= tolerance:
        raise SystemExit(f"that is more than {tolerance}")
