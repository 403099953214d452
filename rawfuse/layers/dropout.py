"""Dropout, with the same random bits as kernels/random.cuh."""

import copy

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arguments import integer, number
from rawfuse.layers.arrays import Dtype, Floats, Shape
from rawfuse.layers.base import Layer
from rawfuse.layers.parameter import Parameter, Statistic


class Dropout(Layer):
    """In training mode, zeroes each value with probability p and divides the others by 1 - p. In eval, the identity.

    The mask depends on the seed, on how many masks were drawn before, and on each value's index.
    With no seed, one is drawn from NumPy's global generator.
    """

    p: float
    _sampled: tuple[Shape, int, NDArray[np.intp]] | None = None  # the whole shape, and which slices are the input

    def __init__(self, p: float = 0.5, *, seed: int | None = None) -> None:
        self._set_up(p=number("p", p, least=0, most=1), seed=None if seed is None else integer("seed", seed, least=0))
        start = np.random.randint(2**63, dtype=np.int64) if seed is None else int(seed) % 2**64
        self.hold("_generator", Statistic(np.array([start, 0], np.uint64).view(np.int64)))

    @property
    def generator(self) -> Parameter:
        """The seed, and the count of masks drawn."""
        return self.held["_generator"]

    @property
    def drops(self) -> bool:
        return self.training and self.p > 0

    @property
    def threshold(self) -> int:
        """A value is kept if its 31 random bits reach this."""
        return round(self.p * 2**31)

    @property
    def gain(self) -> float:
        return 1 / (1 - self.p) if self.p < 1 else 0.0

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        if not self.drops or x.size == 0:
            return x
        state = self.generator.numpy()
        self.hold("_generator", Statistic(state + np.array([0, 1])))
        seed, count = state.view(np.uint64).tolist()
        bits = _random_bits(_scramble(_scramble(seed) + count), self._positions(x.shape))
        return x * np.where(bits >= self.threshold, self.gain, 0).reshape(x.shape)

    def _positions(self, shape: Shape) -> NDArray[np.int64]:
        """Each value's index in the flattened input."""
        if self._sampled is None:
            return np.arange(np.prod(shape, dtype=np.int64))
        whole, axis, indices = self._sampled
        along = [np.arange(size) for size in whole]
        along[axis] = indices
        return np.ravel(np.ravel_multi_index(np.ix_(*along), whole))

    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        narrowed = copy.copy(self)
        narrowed.held = self.held  # so that the uses of one layer count their masks together
        narrowed._sampled = shape, axis, indices
        return narrowed, axis


def _scramble(value: int) -> int:
    """SplitMix64's output function."""
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        value = (value ^ value >> shift) * factor % 2**64
    return value ^ value >> 31


def _random_bits(key: int, positions: NDArray[np.int64]) -> NDArray[np.uint32]:
    low, high = positions.astype(np.uint32), (positions >> 32).astype(np.uint32)
    bits = (low + np.uint32(key % 2**32)) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 16 ^ high ^ np.uint32(key >> 32)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return np.asarray(bits >> 1, np.uint32)
