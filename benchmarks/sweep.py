"""The sweep's cases: any model, mode, dtype, view and size, through each way in."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import rawfuse as rf
from benchmarks.drawing import CORES, FORMULAS, LAYERS, MOST_VALUES, PRODUCTS, Draw, draw_input, draw_layer
from tests.models import randomised

# Each way in, with the two contenders that take it.
WAYS = {
    "bare": ("rawfuse", "torch_eager"),
    "sequential": ("rawfuse", "torch_eager"),
    "out": ("rawfuse_out", "torch_eager"),
    "dlpack": ("rawfuse_dlpack", "torch_dlpack"),
    "loaded": ("rawfuse_loaded", "torch_eager"),
    "cublas": ("rawfuse_cublas", "torch_eager"),
}
_FIRST_LAYERS = [*LAYERS, *[rf.Linear] * 12]
CASES = 2 * len(_FIRST_LAYERS) * len(WAYS) // (len(WAYS) - 1) + 1  # so that each layer comes first twice
_DTYPES = (np.float32, np.float32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64)
_VIEWS = (*["dense"] * 6, "channels-last", "transposed", "sliced", "strided")


@dataclass(frozen=True)
class Case:
    way: str
    model: rf.Layer
    shape: tuple[int, ...]
    dtype: np.dtype
    view: str
    precision: str

    def input(self, cp):
        return draw_input(cp, self.shape, self.dtype, self.view)

    def __str__(self):
        layers = ", ".join(map(repr, self.model if isinstance(self.model, rf.Sequential) else [self.model]))
        dtype = "tf32" if self.precision == "tf32" else self.dtype.name
        mode = "training" if self.model.training else "eval"
        return f"{' '.join(layers.split())} on {self.shape}, {dtype}, {self.view}, {mode}"


def draw_case(seed, number):
    """The ways take turns, and so do the layers in coming first, except that cuBLAS always gets a Linear."""
    draw, way = Draw(seed, number), list(WAYS)[number % len(WAYS)]
    turn = Draw(seed).generator.permutation(len(_FIRST_LAYERS))[(number - number // len(WAYS)) % len(_FIRST_LAYERS)]
    first, layers = rf.Linear if way == "cublas" else _FIRST_LAYERS[turn], [None]
    np.random.seed(number)
    while layers[0] is None:
        values = draw.size(16, MOST_VALUES)
        shape = draw.rows(values) if first in PRODUCTS else draw.shape(values)
        layers = [draw_layer(draw, shape, [first])]

    for _ in range(0 if way == "bare" else draw.pick(0, 1, 2, 3, 5)):
        result = rf.Sequential(*layers).output_shape(shape)
        if len(result) < 2 or layers[-1].gives_indices:
            break
        kinds = list(draw.pick(FORMULAS, FORMULAS, CORES, [rf.Linear]))
        if (layer := draw_layer(draw, result, kinds)) is not None:
            layers.append(layer)

    model = randomised(layers[0] if way == "bare" else rf.Sequential(*layers)).train(draw.pick(False, True))
    dtype = np.dtype(draw.pick(*_DTYPES))
    linears = [layer for _, layer in model.walk() if isinstance(layer, rf.Linear)]
    for layer in linears:
        for name in layer.held:
            setattr(layer, name, getattr(layer, name).astype(dtype))  # as a checkpoint for PyTorch in that dtype has
    precision = draw.pick("float32", "float32", "tf32") if linears and dtype == np.float32 else "float32"
    return Case(way, model, shape, dtype, draw.pick(*_VIEWS), precision)
