"""`rf.check`: the kernels against the float64 reference."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawfuse.layers.arrays import DeviceArray, Floats, on_device
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Sequential
from rawfuse.plan import Plan, plan
from rawfuse.plan.steps import origins
from rawfuse.runtime import gpu
from rawfuse.runtime.layout import input_tensor

TOLERANCE = 1e-4  # for float32, of |reference| plus the reference's root mean square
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


@dataclass(frozen=True)
class Sample:
    """`model` turns the slices `indices` of the input's `input_axis` into those of the result's `output_axis`."""

    model: Layer
    indices: NDArray[np.intp]
    input_axis: int
    output_axis: int


def check(model: Layer, x: Any) -> Report:
    """Runs the kernels on `x`, a CuPy or NumPy array, and compares with the reference. Changes no state.

    An output matches if it is within TOLERANCE * (|reference| + rms(reference)), or is the same NaN or infinity.
    On a large input the kernels run whole, and the reference on a sample of the rows or channels.
    """
    model.require_floats(x)
    gpu.current_device()
    x = x if on_device(x) else gpu.require("cupy").asarray(x)
    report = compare(model, x, copy.deepcopy(model)(x))
    if report:
        return report
    steps = _plan(model, x).steps
    for number, (step, _) in enumerate(steps, 1):
        layers = origins(*step.stages)
        start = _through(model, layers[-1].path) if layers and number < len(steps) else model
        if start is model or not compare(start, x, copy.deepcopy(start)(x)):
            return replace(report, first_step=f"step {number} ({', '.join(map(str, layers))})")
    return report


def compare(model: Layer, x: DeviceArray, y: DeviceArray) -> Report:
    """Compares `y`, however it was computed, with the reference's result for `x`."""
    values = [each for step, _ in _plan(model, x).steps for each in (step.input, step.result) if each]
    largest = max((math.prod(each.shape) for each in values), default=0)
    if not (sample := choose_sample(model, x.shape, LARGEST_WHOLE_CHECK / max(largest, 1))):
        return judge(y.get(), model.reference(x))
    with x.device:
        x_slices, y_slices = x.take(sample.indices, sample.input_axis), y.take(sample.indices, sample.output_axis)
    size, axis = x.shape[sample.input_axis], sample.input_axis + x.ndim
    text = f"{len(sample.indices)} of the {size} slices of the input's axis {axis}"
    return replace(judge(y_slices.get(), sample.model.reference(x_slices)), sample=text)


def choose_sample(model: Layer, shape: tuple[int, ...], share: float) -> Sample | None:
    """About `share` of the first axis whose slices the model keeps apart, with both ends. None to check it all."""
    for axis in range(-len(shape), 0):
        count = max(2, int(shape[axis] * share))
        if count < shape[axis]:
            inner = np.random.default_rng(0).choice(shape[axis] - 2, count - 2, replace=False) + 1
            indices = np.sort(np.concatenate([[0, shape[axis] - 1], inner]))
            if narrowed := model.narrow(shape, axis, indices):
                return Sample(narrowed[0], indices, axis, narrowed[1])
    return None


def judge(y: NDArray[np.float32], reference: Floats) -> Report:
    with np.errstate(all="ignore"):
        rounded = reference.astype(np.float32)
        finite = np.isfinite(rounded)
        size = float(np.linalg.norm(reference[finite]))
        floor = TOLERANCE * size / math.sqrt(max(finite.sum(), 1)) + float(np.finfo(np.float32).tiny)
        matches = np.isclose(
            y.astype(np.float64), np.where(finite, reference, rounded), TOLERANCE, floor, equal_nan=True
        )
        distance = float(np.linalg.norm(y[finite] - reference[finite]))
    return Report(y.size, int(y.size - matches.sum()), distance / size if size else distance)


def _plan(model: Layer, x: DeviceArray) -> Plan:
    return plan(model, input_tensor(model, x), gpu.device_target(x.device.id))


def _through(model: Layer, path: str) -> Layer:
    """The start of `model`, up to and including the layer at `path`."""
    if not path:
        return model
    key, _, rest = path.partition(".")
    before = list(model.children.values())[: list(model.children).index(key)]
    return Sequential(*before, _through(model.children[key], rest))
