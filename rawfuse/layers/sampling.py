"""Finds a smaller model that computes only some slices of a model's result, so that a huge one can be checked."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arrays import Shape
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Sequential, unnested
from rawfuse.layers.linear import Linear


@dataclass(frozen=True)
class Sample:
    """`model` gives the slices `indices` of the result's `output_axis`.

    It takes the same slices of the input's `input_axis`, or all of the input if that is None.
    """

    model: Layer
    indices: NDArray[np.intp]
    input_axis: int | None
    output_axis: int


def choose_sample(model: Layer, shape: Shape, share: float) -> Sample | None:
    """About `share` of the first axis whose slices the model keeps apart; None if there is no such axis."""
    for axis in range(-len(shape), 0):
        indices = _choose_indices(shape[axis], share)
        if indices is not None and (narrowed := model.narrow(shape, axis, indices)):
            return Sample(narrowed[0], indices, axis, narrowed[1])
    # Rows mix, as under a BatchNorm in training mode. The features that a Linear makes may still stay apart.
    layers = in_order(model)
    for at, layer in enumerate(layers):
        shape = layer.output_shape(shape)
        indices = _choose_indices(shape[-1], share) if isinstance(layer, Linear) else None
        if indices is not None and (narrowed := Sequential(*layers[at + 1 :]).narrow(shape, -1, indices)):
            fewer_features = layer.with_slices(0, indices, out_features=len(indices))
            return Sample(Sequential(*layers[:at], fewer_features, narrowed[0]), indices, None, narrowed[1])
    return None


def _choose_indices(size: int, share: float) -> NDArray[np.intp] | None:
    """Both ends, where ragged tiles are, and a repeatable draw between them. None if that would be everything."""
    count = max(2, int(size * share))
    if count >= size:
        return None
    inner = np.random.default_rng(0).choice(size - 2, count - 2, replace=False) + 1
    return np.sort(np.concatenate([[0, size - 1], inner]))


def in_order(model: Layer) -> list[Layer]:
    """The layers of nested Sequentials, as one run."""
    return [layer for _, layer in unnested([("", model)])]
