"""Arrays as the planner sees them, and the planner's output as an array."""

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
        self._order = tensor.order_in(tensor.shape)
        self._restoring = None if list(self._order) == sorted(self._order) else np.argsort(self._order).tolist()
        self.shape, self.dtype = tensor.shape, np.dtype(tensor.element.name)
        self.sizes_in_memory = tuple(tensor.shape[axis] for axis in self._order)

    def laid_over(self, memory: DeviceArray) -> DeviceArray:
        """The output as a view of a C-contiguous array of `sizes_in_memory`."""
        return memory.transpose(self._restoring) if self._restoring else memory

    def matches(self, out: DeviceArray) -> bool:
        """Whether the kernels can write straight to `out`, which has the right shape and dtype."""
        in_memory = out.transpose(self._order) if self._restoring else out
        return bool(in_memory.flags.c_contiguous and out.data.ptr % VECTOR_BYTES == 0)
