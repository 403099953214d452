"""The offsets that generated code computes, against NumPy's own indexing."""

import struct

import numpy as np
import pytest

from rawfuse.kernels.arguments import lay_out
from rawfuse.plan.addressing import View
from rawfuse.plan.launches import Divisor
from rawfuse.plan.memory import Port, Tensor


@pytest.mark.parametrize("seed", range(200))
def test_terms_find_every_element_of_any_view(seed):
    generator = np.random.default_rng(seed)
    shape = tuple(map(int, generator.choice([1, 2, 3, 4, 8], generator.integers(2, 5))))
    whole = np.arange(9 ** len(shape)).reshape([9] * len(shape)).transpose(generator.permutation(len(shape)))
    array = whole[tuple(slice(size if generator.random() < 0.7 else 1) for size in shape)]
    array = [array, np.flip(array, -1), np.arange(array.size).reshape(array.shape)][seed % 3]
    tensor = Tensor(Port.INPUT, array.shape, tuple(stride // array.itemsize for stride in array.strides))
    view = View(shape, tuple(axis for axis in range(len(shape)) if generator.random() < 0.5))
    view = View.of_groups(shape, 2) if shape[1] % 2 == 0 and seed % 2 else view

    expected = np.broadcast_to(array, shape).reshape(view.sizes).transpose(view.row_axes + view.col_axes)
    expected = expected.reshape(view.rows, view.cols) - array.flat[0]
    vector = 4 if view.cols % 4 == 0 else 1
    access, (row, col) = view.access(tensor, vector), np.indices(expected.shape)
    offsets = np.zeros_like(expected)
    for term in access.terms:
        offsets += (row if term.coordinate == "row" else col) // term.divisor % (term.modulus or 2**62) * term.stride
    np.testing.assert_array_equal(offsets, expected)

    vectors = expected.reshape(-1, vector)
    if access.lanes != "scattered":
        assert (np.diff(vectors) == (access.lanes == "adjacent")).all()
    if access.lanes == "adjacent":
        assert (vectors[:, 0] % vector == 0).all()


@pytest.mark.parametrize(("bits", "code"), [(32, "3I"), (64, "3Q")])
def test_division_by_multiplying_is_exact(bits, code):
    top = 2 ** (bits - 1) - 1
    for divisor in [1, 2, 3, 7, 641, 4099, 2**20, 2**30 + 1, top]:
        _, magic, shift = struct.unpack_from(code, lay_out({"d": Divisor(divisor)}, bits == 64).template)
        for n in [0, divisor - 1, divisor, top // divisor * divisor - 1, top // divisor * divisor, top]:
            assert ((n * magic >> bits) + n) >> shift == n // divisor
