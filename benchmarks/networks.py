"""Small networks: five that are named, and any number drawn at random."""

import itertools

import rawfuse as rf
from benchmarks.drawing import Draw
from rawfuse import GroupNorm, LayerNorm, Linear, SiLU
from rawfuse.demo.workloads import Workload


def _grouped(width):
    return lambda: [layer for _ in range(4) for layer in (Linear(width, width), GroupNorm(8, width), SiLU())]


def _airfoil():
    """The shape of NeuralFoil's default network."""
    pairs = itertools.pairwise([25, *[128] * 5, 198])
    return [layer for depth, cols in pairs for layer in (Linear(depth, cols), SiLU())][:-1]


NETWORKS = (
    Workload("mlp_one_sample", (1, 256), _grouped(256)),
    Workload("mlp_256_samples", (256, 256), _grouped(256)),
    Workload("mlp_narrow_bulk", (262144, 64), _grouped(64)),
    Workload("airfoil_bulk", (1_000_000, 25), _airfoil),
    Workload("airfoil_few", (100, 25), _airfoil),
)


def draw_network(seed, number):
    """Rows are log-uniform up to 500,000, and widths up to 512. Half of the hidden widths are multiples of 32."""
    draw = Draw(seed, number)
    generator, size = draw.generator, draw.size
    rows, inputs, outputs, width, depth = size(1, 500_000), size(2, 512), size(1, 256), size(16, 512), size(1, 6)
    width = -(-width // 32) * 32 if generator.random() < 0.5 else width
    activation = generator.choice([rf.ReLU, rf.Tanh, rf.GELU, SiLU, rf.ELU])
    kind, block = [
        ("plain", lambda: [activation(), Linear(width, width)]),
        ("normed", lambda: [LayerNorm(width), activation(), Linear(width, width)]),
        ("batch", lambda: [rf.BatchNorm(width).eval(), activation(), Linear(width, width)]),
        ("skips", lambda: [rf.Residual(LayerNorm(width), Linear(width, width), activation(), Linear(width, width))]),
        ("gated", lambda: [rf.Gated(rf.Sequential(Linear(width, width), activation()), Linear(width, width))]),
    ][generator.choice(5, p=[0.4, 0.2, 0.1, 0.2, 0.1])]

    def layers():
        blocks = [layer for _ in range(depth) for layer in block()]
        return [Linear(inputs, width), *blocks, activation(), Linear(width, outputs)]

    return Workload(f"{kind}_{rows}x{inputs}_{depth}x{width}_{outputs}", (rows, inputs), layers)
