"""Arrays as the planner sees them, and the planner's output as an array."""

import math
from typing import Any

import numpy as np

from rawfuse.layers.arrays import DeviceArray, is_floating, on_device
from rawfuse.layers.base import Layer
from rawfuse.layers.limits import require_rank
from rawfuse.plan.elements import VECTOR_BYTES, Element
from rawfuse.plan.memory import Port, Tensor


def input_tensor(layer: Layer, x: Any) -> Tensor:
    """Raises unless the kernels can read `x`. A NumPy array counts as aligned, as its copy on the device would be."""
    if x.dtype.name not in Element.__members__ or not is_floating(x.dtype):
        raise TypeError(f"{type(layer).__name__} wants float16, bfloat16, float32 or float64, got {x.dtype}")
    require_rank(f"the input of {type(layer).__name__}", x.ndim)
    element, address = Element[x.dtype.name], x.data.ptr if on_device(x) else 0
    if any(offset % element.size for offset in (address, *x.strides)):
        raise ValueError(f"{type(layer).__name__} wants values at multiples of {element.size} bytes; copy the array")
    strides = tuple(stride // element.size for stride in x.strides)
    return Tensor(Port.INPUT, x.shape, strides, element, address % VECTOR_BYTES // element.size)


def bytes_spanned(x: DeviceArray) -> range:
    ends = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    return range(sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends) + x.itemsize)


class Output:
    """A dense array whose axes may lie in any order."""

    def __init__(self, tensor: Tensor) -> None:
        self.shape, self.dtype = tensor.shape, np.dtype(tensor.element.name)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize
        self._strides = tuple(stride * self.dtype.itemsize for stride in tensor.strides)
        self._long_axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        self.unusual_strides = None if not self.nbytes or tensor.is_dense_in(self.shape) else self._strides

    def fits(self, out: Any, device: int) -> bool:
        """Whether the kernels can write straight to `out`."""
        if not (on_device(out) and out.shape == self.shape and out.dtype == self.dtype):
            return False
        strides, memory = out.strides, out.data
        alike = strides == self._strides or all(strides[axis] == self._strides[axis] for axis in self._long_axes)
        return bool(alike and memory.device_id == device and memory.ptr % VECTOR_BYTES == 0)
