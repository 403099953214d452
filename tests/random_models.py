"""Hypothesis strategies for any valid model, with an input of any shape, dtype, layout and range."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st

import rawfuse as rf
from rawfuse.layers.base import Layer, ShapeError
from rawfuse.plan import plan
from rawfuse.plan.elements import VECTOR_BYTES, Element
from rawfuse.plan.memory import Port, Tensor
from tests import networks, paths
from tests.functions import ACTIVATIONS
from tests.models import randomised

MOST_VALUES = 1_500_000  # in any layer's result
_DTYPES = [np.float32, np.float32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
_FORMULAS = [
    *ACTIVATIONS,
    *(rf.Identity(), rf.Add(0.75), rf.Subtract(2), rf.Multiply(-1.5), rf.Divide(3), rf.Clamp(-0.5), rf.Clamp(-1, 2)),
    rf.Pointwise(lambda x: np.where(x > 0, x * np.tanh(x), x / 4)),
]


def _sprinkled(values, share):
    def sprinkle(x, generator):
        chosen = generator.random(x.shape) < max(share, 2 / max(x.size, 4))
        return np.where(chosen, generator.choice(values, x.shape), x)

    return sprinkle


# Each changes standard normal values.
RANGES = {
    "normal": lambda x, _: x,
    "positive": lambda x, _: np.abs(x),
    "large mean": lambda x, _: x + 1000,
    "constant": lambda x, _: np.full(x.shape, 11.1),
    "ties": lambda x, _: x.round(),
    "tiny": lambda x, _: x * 1e-20,
    "large": lambda x, _: x * 1e4,
    "huge": lambda x, _: x * 1e30,
    "wide": lambda x, generator: x * 10 ** generator.uniform(-9, 4, x.shape),
    "wide features": lambda x, generator: x * 10 ** generator.uniform(-9, 4, x.shape[-1:]),
    "sparse": _sprinkled([0.0], 0.95),
    "outliers": _sprinkled([3e4, -1e4], 0),
    "not finite": _sprinkled([np.nan, np.inf, -np.inf], 0),
}


@dataclass(frozen=True)
class View:
    """Where an array lies in a flat block of memory."""

    order: tuple[int, ...]  # of the axes, from the outermost
    steps: tuple[int, ...]  # for each axis; 0 broadcasts it, and -1 flips it
    margin: int  # values after each innermost run
    skew: int  # values before the first

    def strides(self, shape):
        strides, size = [0] * len(shape), 1
        for axis in reversed(self.order):
            strides[axis] = size * self.steps[axis]
            size = size * max(shape[axis] * abs(self.steps[axis]), 1) + self.margin * (axis == self.order[-1])
        return strides, self.skew + size

    def of(self, values, xp):
        """`values`, or one of them along a broadcast axis, amid NaN in an array of the library `xp`."""
        strides, size = self.strides(values.shape)
        first = self.skew - sum(min(step * (count - 1), 0) for step, count in zip(strides, values.shape, strict=True))

        def within(memory, library):
            in_bytes = tuple(step * memory.itemsize for step in strides)
            return library.lib.stride_tricks.as_strided(memory[first:], values.shape, in_bytes)

        memory = np.full(size, np.nan, values.dtype)
        within(memory, np)[...] = values
        return within(xp.asarray(memory), xp)


@dataclass(frozen=True)
class Case:
    model: Layer
    modes: tuple[bool, ...]  # of its layers, which their repr does not show
    shape: tuple[int, ...]
    dtype: np.dtype
    values: str
    view: View
    precision: str
    path: str

    def input(self, xp=np):
        generator = np.random.default_rng(0)
        with np.errstate(over="ignore"):
            values = np.asarray(RANGES[self.values](generator.standard_normal(self.shape), generator), self.dtype)
        return self.view.of(values, xp)

    def plan(self, target):
        strides, element = tuple(self.view.strides(self.shape)[0]), Element[self.dtype.name]
        source = Tensor(Port.INPUT, self.shape, strides, element, self.view.skew % (VECTOR_BYTES // element.size))
        with pytest.MonkeyPatch.context() as monkeypatch:
            return plan(self.model, source, paths.force(monkeypatch, self.path, target), self.precision == "tf32")


class _Drawing:
    def __init__(self, draw):
        self.draw, self.earlier = draw, []
        self.path = self.pick(*["native"] * 16, "cublas", "cublas", "tall", "tall", *paths.ALL)
        self.products = self.pick(0, 2, 8) if self.path == "native" else 8  # Linear's share of the layers, against 13
        self.like_a_network = self.products == 8 and (self.path in networks.KINDS or self.chance(2))

    def pick(self, *choices):
        return self.draw(st.sampled_from(choices))

    def chance(self, one_in):
        return self.pick(*range(one_in)) == one_in - 1

    def size(self, about):
        """As often ragged as round, or beside a power of two."""
        power, ragged = 1 << about.bit_length() - 1, about - self.pick(0, 1, 2, 3) * about // 13
        return max(self.pick(ragged, ragged, -(-ragged // 8) * 8, power, power + 1, power - 1), 1)

    def shape(self):
        if self.like_a_network:
            return self.size(self.pick(300, 40, 1500, 9, 5000, 2)), self.size(self.pick(64, 24, 130, 250, 10, 600))
        rank = self.pick(3, 2, 4, 2, 3, 5, 2, 1, 3, 0, 4, 6, 2, 3)
        shares = [self.pick(2, 3, 5, 1, 0) for _ in range(rank)]
        values = 2 ** self.pick(*range(10, 20), *range(12, 20), 7, 4)
        shape = [self.size(round(values ** (share / sum(shares)))) if share else self.pick(1, 2, 3) for share in shares]
        while math.prod(shape) > MOST_VALUES:
            shape[np.argmax(shape)] //= 2
        if shape and self.chance(30):
            shape[self.pick(*range(rank))] = 0
        return tuple(shape)

    def view(self, rank):
        axes = tuple(range(rank))
        order = self.pick(axes, axes, (*axes[:1], *axes[2:], *axes[1:2]), tuple(self.draw(st.permutations(axes))))
        steps = tuple(self.pick(1, 1, -1, 2, 0) for _ in axes) if self.chance(4) else (1,) * rank
        return View(order, steps, self.pick(0, 0, 0, 0, 1, 8), self.pick(0, 0, 0, 0, 1, 2, 7))

    def axes(self, shape):
        if self.like_a_network and shape and not self.chance(5):
            return -1
        some = tuple(axis for axis in range(len(shape)) if self.chance(2))
        return self.pick(*range(-len(shape), 0), *[-1] * len(shape), some, None)

    def formula(self, shape, nested):
        return self.pick(*_FORMULAS)

    def learned(self, shape, nested):
        sizes = [self.pick(1, size, size if nested or size != 1 else 3) for size in shape[self.pick(-1, 0, 1) :]]
        grown = (2, *shape) if not nested and self.chance(10) else tuple(sizes)
        return self.pick(rf.Bias, rf.Scale)(grown)

    def dropout(self, shape, nested):
        return rf.Dropout(self.pick(0.2, 0.5, 0.0), seed=len(self.earlier)).train(not self.chance(5))

    def linear(self, shape, nested, width=None):
        if not shape:
            return None
        width = width or self.size(self.pick(64, 24, 130, 250, 10, 3, 1, 600, shape[-1] or 1))
        fits = shape[-1] * width <= MOST_VALUES
        return rf.Linear(shape[-1], width, not self.chance(4)) if fits else None

    def channel_norm(self, shape, nested):
        if len(shape) < 2 or not shape[1]:
            return None
        channels, eps, affine = shape[1], self.pick(1e-5, 1e-2), not self.chance(4)
        kind = self.pick(rf.GroupNorm, rf.GroupNorm, rf.BatchNorm, rf.BatchNorm, rf.InstanceNorm, rf.PReLU)
        if kind is rf.GroupNorm:
            return kind(self.pick(*(n for n in range(1, 129) if channels % n == 0)), channels, eps, affine)
        if kind is rf.PReLU:
            return kind(channels)
        return kind(channels, eps, self.pick(0.1, None), affine, not self.chance(4)).train(not self.chance(3))

    def last_norm(self, shape, nested):
        last = shape[self.pick(-1, -1, -1, -2, 0) :]
        return self.pick(rf.LayerNorm, rf.RMSNorm)(last, self.pick(1e-5, 1e-2), not self.chance(4)) if last else None

    def softmax(self, shape, nested):
        return self.pick(rf.Softmax, rf.LogSoftmax)(self.axes(shape))

    def reduction(self, shape, nested):
        return self.pick(rf.Min, rf.Max, rf.Sum, rf.Mean, rf.LogSumExp)(self.axes(shape), nested or self.chance(2))

    def reshaping(self, shape, nested):
        if not nested and self.chance(2):
            return rf.Flatten(self.pick(1, 0, -2), self.pick(-1, -1, 1))
        return self.pick(rf.MaxPool1d, rf.AvgPool1d)(self.pick(2, 3, 4, 7, 16, 100, 1))

    def again(self, shape, nested):
        """A layer that the model has already."""
        layer = self.pick(*self.earlier) if self.earlier else None
        return layer if layer is not None and _result(layer, shape) == shape else None

    def branch(self, shape, nested, width=None):
        """Their result differs from `shape` only by axes of one value, and in the last, which is then `width`."""
        layers = self.run(shape, nested + 1, self.pick(1, 2, 3, 0))
        result = rf.Sequential(*layers).output_shape(shape)
        if width is not None and result[-1:] not in [(), (1,), (width,)]:
            layers.append(self.linear(result, nested, width) or rf.Mean(-1, keepdims=True))
        return layers

    def container(self, shape, nested):
        if nested > 2:
            return None
        kind, width = self.pick("residual", "residual", "gated", "pair", "sequential"), shape[-1] if shape else None
        if kind == "pair" and (first := self.linear(shape, nested)):
            second = self.linear(shape, nested, first.out_features)
            return rf.Gated(rf.Sequential(first, self.formula(shape, nested)), second)
        if kind == "residual":
            return rf.Residual(*self.branch(shape, nested, width))
        first = rf.Sequential(*self.branch(shape, nested))
        if kind == "sequential" or not (result := _result(first, shape)):
            return first
        return rf.Gated(first, rf.Sequential(*self.branch(shape, nested, result[-1])))

    def run(self, shape, nested, count):
        kinds = [self.formula, self.channel_norm, self.container] * 2 + [self.linear] * self.products
        kinds += [self.learned, self.last_norm, self.softmax, self.reduction, self.reshaping, self.dropout, self.again]
        layers = []
        for _ in range(count):
            layer = self.pick(*kinds)(shape, nested)
            if layer is not None and (result := _result(layer, shape)) is not None:
                layers.append(layer)
                self.earlier.append(layer)
                shape = result
        return layers

    def model(self, shape):
        model = rf.Sequential(*self.run(shape, 0, self.pick(3, 4, 2, 5, 6, 1, 8)))
        result = model.output_shape(shape)
        last = self.pick(rf.ArgMin, rf.ArgMax)(self.pick(*range(len(result)), None), self.chance(2))
        ends_in_indices = self.chance(10) and _result(last, result) is not None
        return rf.Sequential(*model.children.values(), last) if ends_in_indices else model


def _result(layer, shape):
    """None if the layer cannot take `shape`, or would give too much."""
    try:
        result = layer.output_shape(shape)
    except ShapeError:
        return None
    return result if math.prod(result) <= MOST_VALUES else None


@st.composite
def cases(draw):
    drawing = _Drawing(draw)
    dtype, values = drawing.pick(*_DTYPES), drawing.pick(*["normal"] * 6, *RANGES, "not finite")
    precision, shape = drawing.pick("float32", "float32", "float32", "tf32"), drawing.shape()
    view = drawing.view(len(shape))
    np.random.seed(0)
    model = randomised(drawing.model(shape))
    modes = tuple(layer.training for _, layer in model.walk())
    return Case(model, modes, shape, np.dtype(dtype), values, view, precision, drawing.path)


def for_random_cases(test, count, number, shrink=True):
    """Calls `test` on `count` cases with different models, drawn with that `number` as the seed."""
    passed = set()

    def test_if_new(case):
        key = repr(case.model), case.shape
        assume(case.model.children and key not in passed)
        test(case)
        passed.add(key)

    phases = [Phase.generate, Phase.shrink] if shrink else [Phase.generate]
    chosen = settings(
        max_examples=count, phases=phases, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    seed(number)(chosen(given(cases())(test_if_new)))()
