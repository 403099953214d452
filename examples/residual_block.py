"""Loads weights into a residual block and runs it: on the GPU if there is one, and on NumPy otherwise."""

import cupy as cp
import numpy as np

import rawfuse as rf

model = rf.Sequential(
    {
        "block": rf.Residual(rf.Linear(64, 256), rf.BatchNorm(256), rf.SiLU(), rf.Linear(256, 64)),
        "norm": rf.GroupNorm(8, 64),
    }
)

# The keys are PyTorch's, such as "block.0.weight". A trained model's arrays would go here.
generator = np.random.default_rng(0)
model.load_state_dict(model.state_dict() | {"norm.weight": generator.uniform(0.5, 1.5, 64)})
model.eval()

x = generator.standard_normal((512, 64), np.float32)
print(model.explain(x, arch="sm_90a"))
if cp.is_available():
    x = cp.asarray(x)
    print(rf.check(model, x))
y = model(x)
print(f"{type(y).__module__}: {x.shape} -> {y.shape}")
