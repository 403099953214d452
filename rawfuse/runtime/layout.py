"""A CuPy array as the planner sees it."""

import numpy as np

from rawfuse.layers.arrays import DeviceArray
from rawfuse.layers.base import Layer
from rawfuse.plan.memory import FLOAT_BYTES, WIDEST_VECTOR, Port, Tensor
from rawfuse.plan.tiles import vector_width

VECTOR_BYTES = WIDEST_VECTOR * FLOAT_BYTES


def input_tensor(layer: Layer, x: DeviceArray) -> Tensor:
    """Raises unless the kernels can read `x`."""
    if x.dtype != np.float32:
        raise TypeError(f"{type(layer).__name__} wants float32 on the GPU, got {x.dtype}")
    if any(offset % FLOAT_BYTES for offset in (x.data.ptr, *x.strides)):
        raise ValueError(f"{type(layer).__name__} wants values at multiples of {FLOAT_BYTES} bytes; copy the array")
    alignment = vector_width(WIDEST_VECTOR + x.data.ptr % VECTOR_BYTES // FLOAT_BYTES)
    return Tensor(Port.INPUT, x.shape, tuple(stride // FLOAT_BYTES for stride in x.strides), alignment)
