"""What users build: arguments, parameters, output shapes and NumPy references. No CuPy."""

from rawfuse.layers.activations import (
    CELU,
    ELU,
    GELU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    Identity,
    LeakyReLU,
    Mish,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Softsign,
    Swish,
    Tanh,
)
from rawfuse.layers.base import Layer
from rawfuse.layers.containers import Gated, Residual, Sequential
from rawfuse.layers.dropout import Dropout
from rawfuse.layers.elementwise import Add, Bias, Clamp, Divide, Multiply, Scale, Subtract
from rawfuse.layers.flatten import Flatten
from rawfuse.layers.linear import Linear
from rawfuse.layers.norms import GroupNorm, LayerNorm, RMSNorm
from rawfuse.layers.pointwise import Pointwise
from rawfuse.layers.pools import AvgPool1d, MaxPool1d
from rawfuse.layers.reductions import ArgMax, ArgMin, LogSoftmax, LogSumExp, Max, Mean, Min, Softmax, Sum
from rawfuse.layers.running_norms import BatchNorm, InstanceNorm

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "SELU",
    "Add",
    "ArgMax",
    "ArgMin",
    "AvgPool1d",
    "BatchNorm",
    "Bias",
    "Clamp",
    "Divide",
    "Dropout",
    "Flatten",
    "Gated",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "Identity",
    "InstanceNorm",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "LogSumExp",
    "Max",
    "MaxPool1d",
    "Mean",
    "Min",
    "Mish",
    "Multiply",
    "PReLU",
    "Pointwise",
    "RMSNorm",
    "ReLU",
    "Residual",
    "Scale",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softsign",
    "Subtract",
    "Sum",
    "Swish",
    "Tanh",
]
