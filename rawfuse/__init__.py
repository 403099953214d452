"""Fused neural-network layers for CuPy arrays."""

from rawfuse import layers
from rawfuse.checking import Report, check
from rawfuse.layers import *  # noqa: F403

__all__ = ["Report", "check"]
__all__ += layers.__all__
