"""The values that layers hold, wherever they live."""

import math
import threading
from collections.abc import Hashable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arrays import DeviceArray, Shape, as_array, is_floating, on_device


class Changes:
    """While `latest` is the same object, no layer has changed, so a warm call need not look at each of its own."""

    latest = object()
    lock = threading.RLock()  # keeps a change to several layers apart from planning, which reads them one by one

    @classmethod
    def note(cls) -> None:
        cls.latest = object()


class Parameter:
    """An array that never changes, so every copy made of it stays valid. Takes ownership of `array`."""

    def __init__(self, array: NDArray[Any] | DeviceArray) -> None:
        self.array: Any = array
        self.shape: Shape = array.shape
        self.dtype: np.dtype[Any] = array.dtype
        self.copies: dict[Hashable, DeviceArray] = {}  # filled by the runtime

    def numpy(self) -> NDArray[Any]:
        """The value on the host, read-only."""
        if on_device(self.array):
            self.array = _fetch(self.array)
        return _read_only(self.array)

    def float64(self) -> NDArray[np.float64]:
        return self.numpy().astype(np.float64)

    def successor(self, value: Any, name: str, copy: bool = True) -> "Parameter":
        """`value`, to take this parameter's place. `name` is for errors."""
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} wants a plain array, got a masked one")
        value = value.detach() if getattr(value, "requires_grad", False) else value
        with ExitStack() as borrowing:
            try:
                array: Any = borrowing.enter_context(as_array(value))
                array = array if on_device(array) else np.asarray(array)
            except (BufferError, RuntimeError, ValueError) as error:
                raise TypeError(f"{name} wants an array that NumPy or CuPy can read: {error}") from error
            self._require_like(array, name)
            array = array.copy(order="C") if copy or not array.flags.c_contiguous else array
        if on_device(array):
            array.device.synchronize()  # any stream may read it next
        return self.with_values(array)

    def _require_like(self, array: Any, name: str) -> None:
        if is_floating(self.dtype) and not (is_floating(array.dtype) and array.itemsize in (2, 4, 8)):
            raise TypeError(f"{name} wants floating-point values of 16 to 64 bits, got {array.dtype}")
        if not is_floating(self.dtype) and array.dtype.kind not in "iu":
            raise TypeError(f"{name} wants an integer, got {array.dtype}")
        if array.shape != self.shape:
            hint = "; transpose it" if len(self.shape) == 2 and array.shape == self.shape[::-1] else ""
            raise ValueError(f"{name} wants shape {self.shape}, got {array.shape}{hint}")

    def with_values(self, array: NDArray[Any] | DeviceArray) -> "Parameter":
        return Parameter(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.with_values(values := self.numpy())), (values,)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class Uniform(Parameter):
    """Float32 within `bound` of zero. It is drawn when first needed, since most are replaced before that."""

    def __init__(self, shape: Shape, bound: float) -> None:
        # NumPy's global generator has no float32 draw, so it only seeds one that has.
        self._seed, self._bound = np.random.randint(2**31, size=4), bound
        self.shape, self.dtype, self.copies = shape, np.dtype(np.float32), {}

    @cached_property
    def array(self) -> NDArray[np.float32]:
        values = np.random.default_rng(self._seed).random(self.shape, np.float32)
        values -= 0.5
        values *= 2 * self._bound
        return values


class Statistic(Parameter):
    """A running statistic. Once kernels update it, it lives in that one device copy, and every read fetches it."""

    live: DeviceArray | None = None
    moves = 0  # after each, earlier copies may be stale

    def with_values(self, array: NDArray[Any] | DeviceArray) -> Parameter:
        return Statistic(array)

    def move_to(self, key: Hashable, array: DeviceArray) -> None:
        if array is not self.live:
            self._move(array, {key: array})

    def move_to_host(self) -> None:
        """From where any number of devices can have a copy."""
        if self.live is not None:
            self.array = self.numpy()
            self._move(None, {})

    def _move(self, live: DeviceArray | None, copies: dict[Hashable, DeviceArray]) -> None:
        self.live, self.copies, self.moves = live, copies, self.moves + 1
        Changes.note()

    def numpy(self) -> NDArray[Any]:
        if self.live is None:
            return super().numpy()
        values = _fetch(self.live).ravel()[: math.prod(self.shape)]  # a counter is repeated on the device
        return _read_only(values.reshape(self.shape).astype(self.dtype))

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return type(self)(self.numpy())


def _fetch(array: DeviceArray) -> NDArray[Any]:
    array.device.synchronize()  # any stream may have written it
    return np.asarray(array.get())


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view that cannot be made writeable again, whoever owns the memory."""
    return np.frombuffer(array.reshape(-1).view(np.uint8).data.toreadonly(), array.dtype).reshape(array.shape)
