"""`rf.check`: the kernels against the float64 reference."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arrays import DeviceArray, Dtype, Floats, as_array, on_device
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Gated, Sequential
from rawfuse.layers.sampling import choose_sample, in_order
from rawfuse.plan import Plan, plan
from rawfuse.plan.steps import origins
from rawfuse.runtime import gpu
from rawfuse.runtime.layout import input_tensor

# Of |reference| plus the typical size of its neighbours.
TOLERANCES = {"float64": 1e-11, "float32": 1e-4, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 3e-2}
_NEGLIGIBLE = {"float64": 2.0**-1022, "float32": 2.0**-126, "float16": 2.0**-24, "bfloat16": 2.0**-126}
LARGEST_WHOLE_CHECK = 1 << 22  # values in any step's input or result


@dataclass(frozen=True)
class Report:
    """True if the kernels match the reference."""

    compared: int  # outputs
    mismatches: int
    error: float  # ‖y - reference‖ / ‖reference‖, over the finite values
    sample: str = ""  # which slices were compared, if not all
    first_step: str = ""  # the first that differs, if any does

    def __bool__(self) -> bool:
        return self.mismatches == 0

    def __str__(self) -> str:
        verdict = "all" if self else f"MISMATCH: only {self.compared - self.mismatches} of"
        parts = [f"{verdict} {self.compared} outputs match the reference, relative error {self.error:.2g}"]
        if self.sample:
            parts.append(f"checked a sample: {self.sample}")
        if self.first_step:
            parts.append(f"first differs in {self.first_step}")
        return "; ".join(parts)


def check(model: Layer, x: Any, *, precision: str = "float32") -> Report:
    """Runs the kernels on `x`, wherever it is, and compares with the reference. Changes no state.

    An output matches if it is within the tolerance of (|reference| + typical), or is the same NaN or infinity.
    `typical` is the largest 90th percentile of |reference| along any axis through that output.
    An index matches if the value that it picks matches the best one.
    On a large input the kernels run whole, and the reference on a sample of the rows or channels.
    """
    with as_array(x) as array:
        model.require_floats(array)
        gpu.current_device()
        return _check(model, array if on_device(array) else gpu.require("cupy").asarray(array), precision)


def _check(model: Layer, x: DeviceArray, precision: str) -> Report:
    def check_part(part: Layer) -> Report:
        return compare(part, x, copy.deepcopy(part)(x, precision=precision), precision)

    report = check_part(model)
    if report:
        return report
    # Within a network, which is one step, the search goes on product by product.
    steps = [(number, step) for number, (run, _) in enumerate(_plan(model, x).steps, 1) for step in run]
    for number, step in steps:
        layers, is_last = origins(*step.stages), step is steps[-1][1]
        if not layers and not is_last:
            continue  # it only moves values
        start = model if is_last else _through(model, layers[-1].path)
        if start is model or not check_part(start):
            return replace(report, first_step=f"step {number} ({', '.join(map(str, layers))})")
    return report


def compare(model: Layer, x: DeviceArray, y: DeviceArray, precision: str = "float32") -> Report:
    """Compares `y`, however it was computed, with the reference's result for `x`."""
    tolerance = TOLERANCES[precision if x.dtype == np.float32 else x.dtype.name]
    values = [each for run, _ in _plan(model, x).steps for step in run for each in (step.input, step.result) if each]
    largest = max((math.prod(each.shape) for each in values), default=0)
    if not (sample := choose_sample(model, x.shape, LARGEST_WHOLE_CHECK / max(largest, 1))):
        return _judge_on(model, x, y.get(), tolerance)
    with x.device:
        y_slices = y.take(sample.indices, sample.output_axis)
        x_slices = x if sample.input_axis is None else x.take(sample.indices, sample.input_axis)
    axis = sample.output_axis + y.ndim
    text = f"{len(sample.indices)} of the {y.shape[axis]} slices of the result's axis {axis}"
    return replace(_judge_on(sample.model, x_slices, y_slices.get(), tolerance), sample=text)


def _judge_on(model: Layer, x: DeviceArray, y: NDArray[Any], tolerance: float) -> Report:
    if not model.gives_indices:
        return judge(y, model.reference(x), x.dtype, tolerance)
    # Rounding may break a near tie either way, so indices are judged by the values that they pick.
    *earlier, last = in_order(model)
    values, axis = Sequential(*earlier).reference(x), last.settings["axis"]
    lines = values.reshape(1, -1) if axis is None else np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    chosen, best = y.ravel(), last.reference(values).ravel().astype(np.intp)
    picked = lines[np.arange(len(lines)), chosen % lines.shape[1]]
    picked = np.where(chosen == chosen % lines.shape[1], picked, np.where(np.isnan(picked), 0, np.nan))
    return judge(picked, lines[np.arange(len(lines)), best], x.dtype, tolerance)


def judge(y: NDArray[Any], reference: Floats, dtype: Dtype, tolerance: float) -> Report:
    with np.errstate(all="ignore"):
        y, rounded = (each.astype(dtype).astype(np.float64) for each in (y, reference))
        finite = np.isfinite(rounded)
        floor = tolerance * _typical_size(np.where(finite, np.abs(reference), 0)) + _NEGLIGIBLE[dtype.name]
        matches = np.isclose(y, np.where(finite, reference, rounded), tolerance, floor, equal_nan=True)
        size, distance = np.linalg.norm(reference[finite]), np.linalg.norm(y[finite] - reference[finite])
    return Report(y.size, int(y.size - matches.sum()), float(distance / size if size else distance))


def _typical_size(sizes: Floats) -> Floats:
    """What an output near zero is measured against. A quantile, so that a few huge outputs excuse no others."""
    typical: Floats = np.zeros(())
    for axis, count in enumerate(sizes.shape if sizes.size else ()):
        rank = int(0.9 * (count - 1))  # np.quantile takes twice as long to find the same value
        typical = np.maximum(typical, np.partition(sizes, rank, axis).take([rank], axis))
    return typical


def _plan(model: Layer, x: DeviceArray) -> Plan:
    return plan(model, input_tensor(model, x), gpu.device_target(x.device.id))


def _through(model: Layer, path: str) -> Layer:
    """The start of `model`, up to and including the layer at `path`."""
    if not path:
        return model
    key, _, rest = path.partition(".")
    before = [] if isinstance(model, Gated) else list(model.children.values())[: list(model.children).index(key)]
    return Sequential(*before, _through(model.children[key], rest))
