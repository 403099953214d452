"""Judges each output of any model on any input, where no fixed tolerance could.

The reference is run again with noise the size of each layer's rounding. How far that moves an output is its tolerance.
So cancellation excuses only the outputs that it reaches, and NaN and infinity must be wherever noise leaves them.
"""

import copy
from functools import partial

import ml_dtypes
import numpy as np

import rawfuse as rf
from rawfuse.layers.containers import Container
from rawfuse.layers.norms import Norm
from rawfuse.layers.sampling import in_order

_MOST_TRIALS = 40  # nearly always, a few explain every difference
_MARGIN = 2  # over the furthest that any trial moved an output
_ROUNDINGS = 4  # in one layer's arithmetic
_REFERENCES_OWN = 16  # times that in float64, since NumPy adds one by one along most axes


def _size_of_terms(layer, x, y, dtype):
    """What the layer's rounding is in proportion to."""
    if isinstance(layer, rf.Linear):
        bias = 0 if layer.bias is None else np.abs(layer.bias)
        return np.tensordot(np.abs(x), np.abs(layer.weight), (-1, 1)) + bias
    if isinstance(layer, rf.Sum | rf.Mean | rf.AvgPool1d):
        return type(layer).evaluate(layer, np.abs(x), dtype)
    if isinstance(layer, Norm):
        return (
            np.abs(y) + sum(np.abs(each).max(initial=1) for each in (layer.weight, layer.bias) if each is not None) + 1
        )
    if isinstance(layer, rf.Softmax):
        return y * (1 - np.log(y + 1e-300))
    if isinstance(layer, rf.LogSoftmax | rf.LogSumExp):
        return np.abs(y) + 1
    return np.abs(y) + (np.fmin(np.abs(x), 1) if x.shape == y.shape and not isinstance(layer, Container) else 0)


class _Trial:
    def __init__(self, number, precision):
        self.generator, self.tf32 = np.random.default_rng(number), precision == "tf32"

    def noise(self, shape):
        """Like values round alike, so some of it is shared along axes."""
        shared = [size if self.generator.random() < 0.5 else 1 for size in shape]
        return sum(self.generator.standard_normal(each, np.float32) for each in (shape, shared, ())).astype(float)

    def evaluate(self, layer, x, dtype):
        y = np.asarray(type(layer).evaluate(layer, x, dtype))
        if isinstance(layer, rf.Sequential):
            return y
        self.disturb_statistics(layer, x)
        stored, real = ml_dtypes.finfo(dtype), np.finfo(np.float64 if dtype == np.float64 else np.float32)
        share = _ROUNDINGS * float(real.eps) / 2 * (_REFERENCES_OWN if dtype == np.float64 else 1)
        if self.tf32 and dtype == np.float32 and isinstance(layer, rf.Linear):
            share = 2.0**-12
            # A rounded weight errs alike in every row, which shows in statistics.
            y = y + np.tensordot(
                np.nan_to_num(x, posinf=0, neginf=0), share * layer.weight * self.noise(layer.weight.shape), (-1, 1)
            )
        terms = _size_of_terms(layer, x, y, dtype)
        rounding = share * terms + float(stored.eps) / 2 * np.abs(y) + float(max(stored.smallest_subnormal, real.tiny))
        # Any value may overflow where it is stored, and a sum may on its way.
        noisy = y + np.nan_to_num(rounding, posinf=0) * self.noise(y.shape)
        largest = float(stored.max if self.generator.random() < 0.5 else real.max)
        noisy = np.where(np.abs(noisy) > largest, noisy * np.inf, noisy)
        return np.where(np.isfinite(terms) & (terms > float(real.max)) & (self.noise(()) > 0), np.nan, noisy)

    def disturb_statistics(self, layer, x):
        if getattr(layer, "running_mean", None) is not None and layer.training and x.size:
            typical = np.nan_to_num(np.abs(x), posinf=0).mean()
            for name, terms in [("running_mean", 1 + typical), ("running_var", 2.0**-100)]:  # subnormals may flush
                value = getattr(layer, name)
                moved = value + 2.0**-22 * np.nan_to_num(np.abs(value) + terms, posinf=0) * self.noise(value.shape)
                setattr(layer, name, moved.astype(value.dtype))


def _outcome(model, x, trial=None):
    """The values, before any choice of an index, and the running statistics after the call."""
    model = copy.deepcopy(model)
    for _, layer in model.walk() if trial else ():
        vars(layer)["evaluate"] = partial(trial.evaluate, layer)
    values = rf.Sequential(*[*in_order(model)][:-1]) if model.gives_indices else model
    return {"the result": np.asarray(values.evaluate(x.astype(np.float64), x.dtype)), **_statistics(model)}


def _statistics(model):
    return {
        key: value.astype(float) for key, value in model.state_dict().items() if "running" in key or "batches" in key
    }


def _distance(first, second):
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.nan_to_num(np.abs(first - second), nan=np.inf, posinf=np.inf))


def _wrong_indices(last, chosen, values, tolerance):
    """An index is right if its value may be the best."""
    best = last.reference(values).ravel()
    if last.axis is not None:
        values, tolerance = (np.moveaxis(each, last.axis, -1) for each in (values, tolerance))
    length = values.size if last.axis is None else values.shape[-1]
    values, tolerance = values.reshape(len(best), length), tolerance.reshape(len(best), length)
    lines, chosen = np.arange(len(best)), chosen.ravel()
    inside = chosen % length
    allowed = np.where(np.isinf(tolerance).any(1), np.inf, tolerance[lines, inside] + tolerance[lines, best])
    gap = np.nan_to_num(np.abs(values[lines, inside] - values[lines, best]), nan=np.inf, posinf=np.inf)
    return (chosen != best) & ((chosen != inside) | (gap > allowed))


@np.errstate(all="ignore")
def mismatches(before, x, y, after, precision="float32"):
    """Describes what is wrong with a call that took the NumPy array `x`, gave `y`, and left `before` as `after`."""
    exact, found = _outcome(before, x), {"the result": y.astype(float), **_statistics(after)}
    tolerances = {key: np.zeros(value.shape) for key, value in exact.items()}

    def wrong(key):
        if key == "the result" and before.gives_indices:
            return _wrong_indices([*in_order(before)][-1], y, exact[key], tolerances[key])
        rounded = exact[key].astype(x.dtype).astype(float) if key == "the result" else exact[key]
        return (_distance(found[key], exact[key]) > tolerances[key]) & (found[key] != rounded)

    for number in range(_MOST_TRIALS):
        if not any(wrong(key).any() for key in exact):
            return []
        for key, value in _outcome(before, x, _Trial(number, precision)).items():
            tolerances[key] = np.maximum(tolerances[key], _MARGIN * _distance(value, exact[key]))

    def describe(key, places):
        text = f"{len(places)} of {found[key].size} values of {key} are wrong, from {(at := tuple(places[0].tolist()))}"
        if found[key].shape != exact[key].shape or found[key].ndim != len(at):
            return text
        return f"{text}: {found[key][at]} is not {exact[key][at]} ± {tolerances[key][at]:.2g}"

    return [describe(key, places) for key in exact if len(places := np.argwhere(wrong(key)))]
