"""The least time that a call could take: the longer of its moving of memory and its products."""

import functools
import math

import numpy as np

from rawfuse.demo.timing import median_seconds
from rawfuse.plan import plan, typical_target
from rawfuse.plan.steps import Product
from rawfuse.runtime.gpu import require


@functools.cache
def copy_rate():
    """In bytes a second, read and written."""
    source, target = require("cupy").random.default_rng(0).random((2, 2**28), np.float32)
    return 2 * source.nbytes / median_seconds(lambda: np.copyto(target, source))


@functools.cache
def float16_rate():
    """cuBLAS's, in multiply-adds a second."""
    square = require("cupy").random.default_rng(0).standard_normal((8192, 8192), np.float32).astype(np.float16)
    return 8192**3 / median_seconds(lambda: square @ square.T)


def floor_seconds(model, x, precision="float32"):
    """The input, the result and the parameters move once. A product of more than 11 bits is three in float16."""
    result = math.prod(model.output_shape(x.shape)) * model.output_dtype(x.dtype).itemsize
    nbytes = (
        x.nbytes + result + sum(value.size * min(value.itemsize, x.itemsize) for value in model.state_dict().values())
    )
    steps = [step for run, _ in plan(model, x.shape, typical_target("sm_90")).steps for step in run]
    products = sum(math.prod(step.input.shape) * step.core.features for step in steps if isinstance(step.core, Product))
    return max(nbytes / copy_rate(), products * (1 if x.itemsize == 2 or precision == "tf32" else 3) / float16_rate())
