"""Fused neural-network layers for CuPy arrays."""

from rawfuse import layers
from rawfuse.checking import Report, check
from rawfuse.io.onnx import from_onnx
from rawfuse.io.saving import load, save
from rawfuse.layers import *  # noqa: F403

__all__ = ["Report", "check", "from_onnx", "load", "save"]
__all__ += layers.__all__
