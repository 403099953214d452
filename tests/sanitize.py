"""`python -m tests.sanitize` runs a small case of each kernel under each of compute-sanitizer's tools."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from rawfuse.plan import plan
from rawfuse.plan.elements import VECTOR_BYTES, Element
from rawfuse.plan.memory import Port, Scratch, Tensor
from rawfuse.plan.schedule.tiling import Tiling
from rawfuse.plan.tiles import round_up
from rawfuse.runtime.gpu import require
from tests import models, networks, paths
from tests.gpu.helpers import take_path

TOOLS = ["memcheck", "racecheck", "initcheck", "synccheck"]
_SHARES = 4  # of the cases, which run side by side for each tool


@dataclass(frozen=True)
class Case:
    name: str  # in tests/models.py or tests/networks.py
    path: str = "native"
    dtype: str = "float32"
    packs_ahead: bool = False

    def build(self, monkeypatch):
        """The model, its input's shape, and the order of that in memory."""
        if self.packs_ahead:
            monkeypatch.setattr(Tiling, "hides_packing", lambda *_: True)
        if self.name in networks.NETWORKS:
            model, shape = networks.build(self.name)
            return model, shape, tuple(range(len(shape)))
        return *models.build(self.name), models.memory_order(self.name)

    def plan(self, target):
        with pytest.MonkeyPatch.context() as monkeypatch:
            model, shape, order = self.build(monkeypatch)
            source = Tensor.dense(Port.INPUT, shape, Element[self.dtype], order)
            return plan(model, source, paths.force(monkeypatch, self.path, target))

    def run(self, cp):
        with pytest.MonkeyPatch.context() as monkeypatch:
            model, shape, order = self.build(monkeypatch)
            take_path(monkeypatch, self.path)
            _give_scratch_its_own_allocations(cp, monkeypatch)
            x = np.random.default_rng(0).standard_normal([shape[axis] for axis in order]).astype(self.dtype)
            x.flat[0] = x.flat[-1] = np.inf  # so that guards fail and repairs run
            # The result is not fetched, since initcheck misses most of what a bulk store writes.
            model(cp.asarray(x).transpose(np.argsort(order).tolist())).device.synchronize()


CASES = [
    *map(Case, ["odd pointwise", "dropout", "flattened colours", "rows of ten", "best of ten", "ragged rows"]),
    *map(Case, ["a block", "several blocks, odd", "short instances", "batch of rows", "batch of small images"]),
    *map(Case, ["ragged slabs", "groups, channels last", "mean of ragged rows", "log of a long sum", "middle axis"]),
    *map(Case, ["three odd rows", "sixteen rows", "few rows in slices", "shallow", "shallow and odd"]),
    Case("few columns", "steps"),
    *(Case(name, "whole") for name in ["groups of 30", "batch moments", "gated odd pair", "pooled groups"]),
    Case("slices of K", "sliced"),
    Case("no bias", "raw"),
    Case("several tiles a block", "widest", packs_ahead=True),
    Case("odd sizes", "whole", "float16"),
    Case("best of each column", "cublas"),
    Case("ragged groups", dtype="float64"),
    *(Case(name, path) for name in ["blocks", "pooled", "wide input"] for path in ["tall", "short"]),
]


def _exact_allocation(cp, nbytes):
    """Kernels may load the rest of an array's last vector (docs/architecture.md), so that is allocated and set."""
    memory = cp.cuda.MemoryPointer(cp.cuda.Memory(round_up(nbytes, VECTOR_BYTES)), 0)
    if rest := -nbytes % VECTOR_BYTES:
        (memory + nbytes).memset(0, rest)
    return memory


def _give_scratch_its_own_allocations(cp, monkeypatch):
    """Within one allocation, the tools could not tell a piece from its neighbour or from an earlier one."""
    from rawfuse.runtime.executable import ZERO, Executable

    pieces, locate = {}, Executable._locate

    def locate_apart(executable, address):
        if not isinstance(piece := address.buffer, Scratch):
            return locate(executable, address)
        if piece not in pieces:
            pieces[piece] = cp.cuda.alloc(piece.nbytes)
        return ZERO, pieces[piece].ptr + address.offset

    monkeypatch.setattr(Executable, "_locate", locate_apart)


def run_share(share):
    cp = require("cupy")
    cp.cuda.set_allocator(lambda nbytes: _exact_allocation(cp, nbytes))
    for case in CASES[share::_SHARES]:
        print(case, flush=True)
        case.run(cp)


def is_clean(tool, share):
    # CuPy probes the driver with calls that fail on purpose.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "10"]
    command = ["compute-sanitizer", *options, sys.executable, "-m", __spec__.name, "--share", str(share)]
    ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    print(
        f"{tool}, {len(CASES[share::_SHARES])} cases:",
        f"FAILED\n{ran.stdout}" if ran.returncode else "clean",
        flush=True,
    )
    return not ran.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", choices=TOOLS, action="append", help="only this one")
    parser.add_argument("--share", type=int, help="run that share of the cases, under no tool")
    arguments = parser.parse_args()
    if arguments.share is not None:
        return run_share(arguments.share)
    jobs = [(tool, share) for tool in arguments.tool or TOOLS for share in range(_SHARES)]
    with ThreadPoolExecutor() as pool:
        return 0 if all(list(pool.map(lambda job: is_clean(*job), jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
