"""Checks on the arguments that layers are built and called with. Each returns the plain Python value."""

import math
from numbers import Integral, Real

from rawfuse.layers.arrays import Shape
from rawfuse.layers.limits import require_rank


def integer(name: str, value: object, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def integers(name: str, value: object, least: float = -math.inf) -> Shape:
    """One integer, or one for each of some axes, as a tuple."""
    values = value if isinstance(value, tuple | list) else [value]
    require_rank(name, len(values))
    return tuple(integer(name, each, least) for each in values)


def number(name: str, value: object, least: float = -math.inf, most: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must not be NaN")
    if float(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    if float(value) > most:
        raise ValueError(f"{name} must be at most {most}, got {value}")
    return float(value)


def non_zero(name: str, value: object) -> float:
    if (checked := number(name, value)) == 0:
        raise ValueError(f"{name} must not be 0")
    return checked


def allows_tf32(precision: object) -> bool:
    if precision not in ("float32", "tf32"):
        raise ValueError(f'precision must be "float32" or "tf32", got {precision!r}')
    return precision == "tf32"
