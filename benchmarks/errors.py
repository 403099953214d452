"""`python -m benchmarks.errors` prints the tables of docs/numerics.md: the float32 product's error beside cuBLAS's."""

import cupy as cp
import numpy as np

import rawfuse as rf
from benchmarks import markdown
from tests.models import linear

DEPTHS = [16, 64, 256, 1024, 4096, 16_384, 65_536]
DISTRIBUTIONS = {
    "Normal": lambda generator, shape: generator.standard_normal(shape),
    "Uniform in [0, 1)": lambda generator, shape: generator.random(shape),
    "Log-normal": lambda generator, shape: cp.exp(2 * generator.standard_normal(shape)),
    "Constant rows": lambda generator, shape: cp.ones(shape) * generator.random((shape[0], 1)),
    "Signed, over 1e±6": lambda generator, shape: (
        generator.standard_normal(shape) * 10 ** (12 * generator.random(shape) - 6)
    ),
}
LAYERS = [4, 16, 64]


def errors(weights, x):
    """rawfuse's and cuBLAS's, for Linears with a ReLU between each two."""
    model = rf.Sequential(*[layer for weight in weights for layer in (rf.ReLU(), linear(weight.get()))][1:])

    def plainly(x):
        for at, weight in enumerate(weights):
            x = (cp.maximum(x, 0) if at else x) @ weight.astype(x.dtype).T
        return x

    exact = plainly(x.astype(np.float64))
    found = (float(cp.linalg.norm(y - exact) / cp.linalg.norm(exact)) for y in (model(x), plainly(x)))
    return " / ".join(f"{error * 1e7:.1f}" if error < 1e-6 else f"{error * 1e7:.0f}" for error in found)


def print_table(corner, columns, rows):
    print(markdown.table([corner, *columns], rows), end="\n\n")


def main():
    generator = cp.random.default_rng(0)

    def product(draw, rows, depth):
        x, weight = (draw(generator, (count, depth)).astype(np.float32) for count in (rows, 2048))
        return errors([weight], x)

    def chain(rows, width, layers):
        weights = generator.standard_normal((layers, width, width), np.float32) * np.float32((2 / width) ** 0.5)
        return errors(list(weights), generator.standard_normal((rows, width), np.float32))

    for rows in (2048, 8):
        table = [[depth, *(product(draw, rows, depth) for draw in DISTRIBUTIONS.values())] for depth in DEPTHS]
        print_table(f"K, on {rows} rows", DISTRIBUTIONS, table)
    shapes = [(100, 32), (100, 256), (50_000, 32), (50_000, 128), (50_000, 256), (8192, 512), (8192, 2048)]
    table = [[f"{rows} by {width}", *(chain(rows, width, layers) for layers in LAYERS)] for rows, width in shapes]
    print_table("Input", [f"{layers} deep" for layers in LAYERS], table)


if __name__ == "__main__":
    main()
