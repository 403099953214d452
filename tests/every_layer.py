"""A model with a layer of every kind, in mixed modes and dtypes. tests/fixtures/version1.safetensors holds it."""

import ml_dtypes
import numpy as np

import rawfuse as rf
from tests.models import randomised

INPUT = np.sin(np.arange(120, dtype=np.float32)).reshape(5, 4, 6)


def build():
    np.random.seed(0)
    shared = rf.Linear(6, 6)
    activations = [rf.Identity(), rf.ReLU(), rf.LeakyReLU(0.2), rf.PReLU(4), rf.ELU(0.5), rf.CELU(2), rf.SELU()]
    activations += [rf.GELU("tanh"), rf.SiLU(), rf.Mish(), rf.Sigmoid(), rf.Tanh(), rf.Hardtanh(-np.inf, 2)]
    activations += [rf.Hardsigmoid(), rf.Hardswish(), rf.Softplus(2, 9), rf.Softsign(), rf.Clamp(max=1)]
    constants = [rf.Add(1), rf.Subtract(0.1), rf.Multiply(-2), rf.Divide(3), rf.Bias((4, 1)), rf.Scale(6)]
    own = rf.Pointwise(lambda x: np.where((x > 0) | (x < -1), x**3, np.clip(x, -0.5, None)))
    reductions = [kind((-1,), keepdims=True) for kind in (rf.Min, rf.Max, rf.Sum, rf.Mean, rf.LogSumExp)]
    norms = [
        rf.GroupNorm(2, 4, 1e-3),
        rf.BatchNorm(4, momentum=None),
        rf.InstanceNorm(4, track_running_stats=True).eval(),
    ]
    norms += [rf.LayerNorm((4, 6), bias=False), rf.RMSNorm(6), rf.Softmax(1), rf.LogSoftmax()]
    parts = {
        "first": shared,
        "skips": rf.Sequential(*map(rf.Residual, [*activations, *constants, *reductions]), rf.RMSNorm(6)),
        "norms": rf.Sequential(*map(rf.Residual, norms)),
        "gated ∗": rf.Gated(rf.Sequential(own, rf.Dropout(0.3, seed=7)), shared),  # noqa: RUF001
        "last": rf.Sequential(rf.MaxPool1d(2), rf.Flatten(), rf.AvgPool1d(2), rf.Linear(6, 3, bias=False)),
    }
    model = randomised(rf.Sequential(parts))
    shared.weight, shared.bias = shared.weight.astype(ml_dtypes.bfloat16), shared.bias.astype(np.float64)
    model(INPUT)  # moves the statistics and the masks
    return model
