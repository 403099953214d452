"""What users build: arguments, parameters, output shapes and NumPy references. No CuPy."""

from rawfuse.layers.activations import Hardtanh, Mish, SiLU, Swish
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Residual, Sequential
from rawfuse.layers.elementwise import Bias, Divide
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import BatchNorm, GroupNorm
from rawfuse.layers.reductions import Min

__all__ = [
    "BatchNorm",
    "Bias",
    "Divide",
    "GroupNorm",
    "Hardtanh",
    "Layer",
    "Linear",
    "Min",
    "Mish",
    "Residual",
    "Sequential",
    "SiLU",
    "Swish",
]
