"""The complementary error function, which NumPy lacks. Calling `math.erfc` on each value is four times slower."""

import math
from functools import cache

import numpy as np

from rawfuse.layers.arrays import Floats

_END = 28  # erfc has rounded to 0 by here, and to 2 by the negative
_POINTS_A_UNIT, _DEGREE = 1024, 7  # the first term left out is under 1e-17 of the result, even in the far tail


def erfc(x: Floats) -> Floats:
    """By the Taylor series at the nearest point of a grid, so small results keep all their digits."""
    x = np.clip(x, -_END, _END)
    nearest = np.rint(x * _POINTS_A_UNIT)
    with np.errstate(invalid="ignore"):  # any point will do for NaN
        point = nearest.astype(np.intp) + _END * _POINTS_A_UNIT
    distance, total = x - nearest / _POINTS_A_UNIT, np.zeros(x.shape)
    for coefficients in reversed(_series()):
        total *= distance
        total += coefficients.take(point, mode="clip")
    return total


@cache
def _series() -> list[Floats]:
    """Each power's coefficient at every point. Derivative n + 1 is the first times the Hermite polynomial H_n(-x)."""
    points = np.arange(-_END * _POINTS_A_UNIT, _END * _POINTS_A_UNIT + 1) / _POINTS_A_UNIT
    slopes = -2 / math.sqrt(math.pi) * np.exp(-points * points)
    derivatives = [np.vectorize(math.erfc)(points), *np.polynomial.hermite.hermvander(-points, _DEGREE - 1).T * slopes]
    return [derivative / math.factorial(power) for power, derivative in enumerate(derivatives)]
