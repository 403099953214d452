"""Lift, drag and moment of a million airfoil cases, by NeuralFoil's network. Needs `pip install neuralfoil`."""

from importlib.resources import files

import neuralfoil
import numpy as np
from common import ON_GPU, compare, timed, xp

import rawfuse as rf

CASES, SAMPLE = (1_000_000, 20_000) if ON_GPU else (2000, 2000)

hidden = [layer for width in (25, 128, 128, 128, 128) for layer in (rf.Linear(width, 128), rf.SiLU())]
model = rf.Sequential(*hidden, rf.Linear(128, 198))
model.load_state_dict(files("neuralfoil") / "nn_weights_and_biases" / "nn-xlarge.npz", prefix="net.")
model.eval()

# Each case has its own shape, in Kulfan's parameters, its angle of attack and its Reynolds number.
generator = np.random.default_rng(0)
upper, lower = generator.uniform(0.1, 0.3, (8, CASES)), generator.uniform(-0.2, -0.05, (8, CASES))
degrees, reynolds = generator.uniform(-8, 12, CASES), 10 ** generator.uniform(5, 7, CASES)
flow = np.sin(np.radians(2 * degrees)), np.cos(np.radians(degrees)), np.sin(np.radians(degrees)) ** 2
features = [*upper, *lower, 0, 0, *flow, (np.log(reynolds) - 12.5) / 3.5, 0, 1, 1]
x = xp.asarray(np.stack(np.broadcast_arrays(*features), axis=1), np.float32)

# NeuralFoil averages each case with its mirror image.
MIRRORED = xp.asarray([*range(8, 16), *range(8), *range(16, 23), 24, 23])
SIGNS = xp.asarray([-1] * 17 + [1, -1] + [1] * 6, np.float32)


def coefficients():
    y, mirror = model(x), model(x[:, MIRRORED] * SIGNS)
    lift, drag, moment = y[:, 1] - mirror[:, 1], y[:, 2] + mirror[:, 2], y[:, 3] - mirror[:, 3]
    return {"CL": lift / 4, "CD": xp.exp(drag - 4), "CM": moment / 40}


def by_neuralfoil():
    shape = {"upper_weights": upper[:, :SAMPLE], "lower_weights": lower[:, :SAMPLE]}
    shape |= {"leading_edge_weight": 0, "TE_thickness": 0}
    return neuralfoil.get_aero_from_kulfan_parameters(shape, degrees[:SAMPLE], reynolds[:SAMPLE], model_size="xlarge")


ours = timed(f"rawfuse on {xp.__name__}, {CASES} cases", coefficients)
theirs = timed(f"NeuralFoil, {SAMPLE} cases", by_neuralfoil)
for name, values in ours.items():
    compare(name, values[:SAMPLE], theirs[name], 1e-5 * np.abs(theirs[name]).max())
