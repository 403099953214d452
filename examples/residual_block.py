"""Loads a custom PyTorch module's weights into a residual block, runs it, and saves the whole model."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import compare, xp

import rawfuse as rf

# What PyTorch would save for norm(x + fc2(relu(fc1(x)))). A path to a .safetensors file would do as well.
generator = np.random.default_rng(0)
shapes = {"fc1.weight": (256, 64), "fc1.bias": 256, "fc2.weight": (64, 256), "fc2.bias": 64, "norm.weight": 64}
state = {key: generator.standard_normal(shape, np.float32) / 8 for key, shape in shapes.items()}

model = rf.Sequential(rf.Residual(rf.Linear(64, 256), rf.ReLU(), rf.Linear(256, 64)), rf.RMSNorm(64, eps=1e-6))
model.load_state_dict(state, rename={"fc1": "0.0", "fc2": "0.2", "norm": "1"})
model.eval()

x = generator.standard_normal((512, 64), np.float32)
print(model.explain(x, arch="sm_90a"))
with TemporaryDirectory() as folder:
    rf.save(model, Path(folder, "block.safetensors"))
    y = rf.load(Path(folder, "block.safetensors"))(xp.asarray(x))

h = x + np.maximum(x @ state["fc1.weight"].T + state["fc1.bias"], 0) @ state["fc2.weight"].T + state["fc2.bias"]
compare("plain NumPy", y, h / np.sqrt((h * h).mean(1, keepdims=True) + 1e-6) * state["norm.weight"], 1e-5)
