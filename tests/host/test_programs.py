"""`python -m rawfuse` and the examples, with no GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from rawfuse.demo.main import main
from rawfuse.demo.workloads import HEADLINE


def test_demo_says_so_and_prints_every_plan(no_gpu, capsys):
    assert main([]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("No GPU")
    assert printed.count("on sm_90a") == printed.count("on NumPy:") == len(HEADLINE)
    assert "(1024, 8192) -> (1, 8192, 1024, 1)" in printed


@pytest.mark.parametrize(("name", "checks"), [("residual_block", 1), ("airfoil", 3), ("digits", 1), ("sentences", 1)])
def test_an_example_matches_its_source(name, checks):
    if name == "sentences" and not find_spec("sentence_transformers"):
        pytest.skip('needs the "examples" extra, which brings PyTorch, and a download')
    root = Path(__file__).parents[2]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(root)}
    printed = subprocess.check_output([sys.executable, root / "examples" / f"{name}.py"], text=True, env=environment)
    assert printed.count("differs by at most") == checks
