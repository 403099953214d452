"""The offsets that generated code computes, against NumPy's own indexing."""

import struct

import numpy as np
import pytest

from rawfuse.kernels.arguments import Arguments
from rawfuse.plan.addressing import Frame, Lanes, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Divisor
from rawfuse.plan.memory import Port, Tensor


def draw_view(generator):
    """An array whose values are their offsets in memory, the same as a tensor, and a shape that it broadcasts to."""
    shape = tuple(map(int, generator.choice([1, 2, 3, 4, 5, 8], generator.integers(2, 5))))
    whole = np.arange(9 ** len(shape)).reshape([9] * len(shape)).transpose(generator.permutation(len(shape)))
    array = whole[tuple(slice(size if generator.random() < 0.7 else 1) for size in shape)]
    array = [array, np.flip(array, -1), np.arange(array.size).reshape(array.shape)][generator.integers(3)]
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return array, Tensor(Port.INPUT, array.shape, strides, Element.float32, int(array.flat[0]) % 4), shape


def offsets_of(tensor):
    return np.tensordot(tensor.strides, np.indices(tensor.shape), 1)


@pytest.mark.parametrize("seed", range(300))
def test_terms_find_every_value_of_any_view(seed):
    generator = np.random.default_rng(seed)
    array, tensor, shape = draw_view(generator)
    axes, cut = tuple(range(len(shape))), generator.integers(len(shape))
    axes = tuple(generator.permutation(axes)) if seed % 2 else axes
    view = View(shape, axes[:cut], axes[cut:])
    expected = np.broadcast_to(array, shape).transpose(axes).reshape(view.rows, view.cols)

    access, (row, col) = Frame(view, 4).access(tensor), np.indices(expected.shape)
    offsets = np.full_like(expected, array.flat[0])
    for term in access.terms:
        offsets += (row if term.coordinate == "row" else col) // term.divisor % (term.modulus or 2**62) * term.stride
    np.testing.assert_array_equal(offsets, expected)

    vectors = expected[:, : view.cols // 4 * 4].reshape(-1, 4)
    if access.lanes in (Lanes.stepped, Lanes.broken):
        assert (np.count_nonzero(np.diff(vectors) != access.innermost.stride, axis=1) <= 1).all()
    elif access.lanes is not Lanes.scattered:
        assert (np.diff(vectors) == access.innermost.stride).all()
    if access.lanes is Lanes.adjacent:
        assert (vectors[:, 0] % 4 == 0).all()


@pytest.mark.parametrize("seed", range(100))
def test_a_reshape_is_numpys_or_is_refused(seed):
    generator = np.random.default_rng(seed)
    array, tensor, shape = draw_view(generator)
    cut = generator.integers(len(shape) - 1)
    merged, array = (*shape[:cut], shape[cut] * shape[cut + 1], *shape[cut + 2 :]), np.broadcast_to(array, shape)
    reshaped = tensor.reshaped(shape, merged)
    assert (reshaped is not None) == np.shares_memory(array.reshape(merged), array)
    if reshaped:
        np.testing.assert_array_equal(offsets_of(reshaped) + array.flat[0], array.reshape(merged))
        np.testing.assert_array_equal(offsets_of(reshaped.reshaped(merged, shape)) + array.flat[0], array)


@pytest.mark.parametrize(("bits", "code"), [(32, "3I"), (64, "3Q")])
def test_division_by_multiplying_is_exact(bits, code):
    top = 2 ** (bits - 1) - 1
    for divisor in [1, 2, 3, 7, 641, 4099, 2**20, 2**30 + 1, top]:
        _, magic, shift = struct.unpack_from(
            code, Arguments({"d": Divisor(divisor)}, bits == 64, Element.float32).template
        )
        for n in [0, divisor - 1, divisor, top // divisor * divisor - 1, top // divisor * divisor, top]:
            assert ((n * magic >> bits) + n) >> shift == n // divisor
