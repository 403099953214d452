"""The five headline pipelines."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rawfuse.layers import (
    BatchNorm,
    Bias,
    Divide,
    GroupNorm,
    Hardtanh,
    Layer,
    Linear,
    Min,
    Mish,
    Scale,
    Sequential,
    Swish,
)
from rawfuse.layers.arrays import Shape


@dataclass(frozen=True)
class Workload:
    """Inputs are float32, uniform in [0, 1)."""

    name: str
    shape: Shape
    layers: Callable[[], list[Layer]]

    def build(self) -> Sequential:
        """The model, with every Bias and Scale standard normal."""
        model, generator = Sequential(*self.layers()), np.random.default_rng(0)
        for _, layer in model.walk():
            if isinstance(layer, Bias | Scale):
                layer.load_state_dict({name: generator.standard_normal(layer.shape, np.float32) for name in layer.held})
        return model


HEADLINE = (
    Workload(
        "swish_groupnorm",
        (32768, 1024),
        lambda: [Linear(1024, 4096), Swish(), Bias(4096), GroupNorm(64, 4096)],
    ),
    Workload(
        "batchnorm_swish",
        (1024, 8192),
        lambda: [Linear(8192, 8192), BatchNorm(8192), Bias(1), Divide(1.0), Swish()],
    ),
    Workload(
        "groupnorm_min",
        (1024, 8192),
        lambda: [Linear(8192, 8192), GroupNorm(512, 8192), Min(1, keepdims=True), Bias((1, 8192, 1, 1))],
    ),
    Workload(
        "mish_groupnorm",
        (1024, 8192),
        lambda: [Linear(8192, 8192), Bias(8192), Hardtanh(), Mish(), GroupNorm(256, 8192)],
    ),
    Workload("groupnorm_4d", (112, 64, 512, 512), lambda: [GroupNorm(8, 64)]),
)
