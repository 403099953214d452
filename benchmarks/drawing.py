"""Draws shapes, and any layer to suit one."""

import math

import numpy as np

import rawfuse as rf

MOST_VALUES = 2**28  # in an input or a result
_MOST_WEIGHTS, _MOST_MULTIPLY_ADDS, _WIDEST = 2**26, 2**38, 16_384


class Draw:
    def __init__(self, *seed):
        self.generator = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def size(self, least, most):
        """Log-uniform."""
        return round(np.exp(self.generator.uniform(np.log(least), np.log(most))))

    def length(self, about):
        """As often odd as round."""
        return about // 8 * 8 if about > 8 and self.pick(False, True) else max(about, 2)

    def shape(self, values):
        shares = self.generator.dirichlet(np.ones(self.generator.integers(2, 6)))
        return tuple(self.length(round(values**share)) for share in shares)

    def rows(self, values):
        """A shape for a Linear, with any count of rows from one."""
        depth = self.length(self.size(4, min(values, _WIDEST)))
        rows = max(min(values // depth, self.size(1, 2**26)), 1)
        return self.pick((rows, depth), (rows, depth), (math.isqrt(rows), math.isqrt(rows), depth))

    def axis(self, shape):
        return self.pick(-1, *range(len(shape)))

    def axes(self, shape):
        some = tuple(axis for axis in range(len(shape)) if self.pick(False, True))
        return self.pick(self.axis(shape), self.axis(shape), some or None)


def _linear(draw, shape, width=None):
    rows, depth = math.prod(shape[:-1]), shape[-1]
    widest = min(_WIDEST, MOST_VALUES // rows, _MOST_WEIGHTS // depth, _MOST_MULTIPLY_ADDS // (rows * depth))
    width = width or draw.length(draw.size(2, max(widest, 2)))
    return rf.Linear(depth, width, draw.pick(True, True, False)) if width <= widest else None


def _residual(draw, shape):
    first = _linear(draw, shape)
    second = first and _linear(draw, first.output_shape(shape), shape[-1])
    return rf.Residual(first, rf.GELU(), second) if second else rf.Residual(rf.Tanh())


def _gated(draw, shape):
    if first := _linear(draw, shape):
        return rf.Gated(rf.Sequential(first, rf.SiLU()), _linear(draw, shape, first.out_features))
    return rf.Gated(rf.Sigmoid(), rf.Tanh())


def _group_norm(draw, shape):
    counts = [count for count in range(1, 65) if shape[1] % count == 0 and math.prod(shape[1:]) >= 2 * count]
    return rf.GroupNorm(draw.pick(*counts), shape[1]) if counts else None


def _batch_norm(draw, shape):
    return rf.BatchNorm(shape[1]) if math.prod(shape) > shape[1] else None


def _instance_norm(draw, shape):
    options = {"affine": draw.pick(False, True), "track_running_stats": draw.pick(False, True)}
    return rf.InstanceNorm(shape[1], **options) if math.prod(shape[2:]) > 1 else None


def _always(kind, *arguments):
    return lambda draw, shape: kind(*arguments)


def _on_last_axes(kind, *arguments):
    return lambda draw, shape: kind(shape[draw.pick(-1, *range(1, len(shape))) :], *arguments)


def _along(kind, choose):
    return lambda draw, shape: kind(choose(draw, shape), draw.pick(False, True))


def _pool(kind):
    return lambda draw, shape: kind(min(draw.pick(2, 3, 4, 7, 16, 100), shape[-1]))


# Each takes a Draw and a shape of two axes or more, and gives a layer, or None if it has none for that shape.
PRODUCTS = {rf.Linear: _linear, rf.Residual: _residual, rf.Gated: _gated}
CORES = {
    rf.GroupNorm: _group_norm,
    rf.BatchNorm: _batch_norm,
    rf.InstanceNorm: _instance_norm,
    rf.Flatten: lambda draw, shape: rf.Flatten(draw.axis(shape)),
    **{kind: _on_last_axes(kind, 1e-5) for kind in (rf.LayerNorm, rf.RMSNorm)},
    **{kind: lambda draw, shape, kind=kind: kind(draw.axis(shape)) for kind in (rf.Softmax, rf.LogSoftmax)},
    **{kind: _along(kind, Draw.axes) for kind in (rf.Min, rf.Max, rf.Sum, rf.Mean, rf.LogSumExp)},
    **{kind: _along(kind, lambda draw, shape: draw.pick(None, *range(len(shape)))) for kind in (rf.ArgMin, rf.ArgMax)},
    **{kind: _pool(kind) for kind in (rf.MaxPool1d, rf.AvgPool1d)},
}
FORMULAS = {
    rf.PReLU: lambda draw, shape: rf.PReLU(draw.pick(1, shape[1])),
    rf.GELU: lambda draw, shape: rf.GELU(draw.pick("none", "tanh")),
    rf.Pointwise: _always(rf.Pointwise, lambda x: x * np.tanh(x)),
    **{kind: _on_last_axes(kind) for kind in (rf.Bias, rf.Scale)},
    **{kind: _always(kind, 0.3) for kind in (rf.Add, rf.Subtract, rf.Multiply, rf.Divide, rf.Clamp, rf.Dropout)},
    **{kind: _always(kind) for kind in (rf.Identity, rf.ReLU, rf.LeakyReLU, rf.ELU, rf.CELU, rf.SELU, rf.SiLU)},
    **{kind: _always(kind) for kind in (rf.Mish, rf.Sigmoid, rf.Tanh, rf.Softplus, rf.Softsign)},
    **{kind: _always(kind) for kind in (rf.Hardtanh, rf.Hardsigmoid, rf.Hardswish)},
}
LAYERS = PRODUCTS | CORES | FORMULAS


def draw_layer(draw, shape, kinds):
    """One of `kinds` that suits the shape, or None."""
    layers = (LAYERS[kinds[at]](draw, shape) for at in draw.generator.permutation(len(kinds)))
    return next((layer for layer in layers if layer is not None), None)


def draw_input(cp, shape, dtype, view):
    """Standard normal values. The view is "dense", "channels-last", "transposed", "sliced" or "strided"."""
    axes = tuple(range(len(shape)))
    order = {"channels-last": (0, *axes[2:], 1), "transposed": (*axes[:-2], axes[-1], axes[-2])}.get(view, axes)
    sizes, last = [shape[axis] for axis in order], slice(None)
    if view == "sliced":
        sizes[-1], last = sizes[-1] + 3, slice(1, -2)
    elif view == "strided":
        sizes[-1], last = 2 * sizes[-1], slice(None, None, 2)
    values = cp.random.default_rng(0).standard_normal(sizes, np.float32).astype(dtype, copy=False)
    return values[..., last].transpose(np.argsort(order).tolist())
