"""`python -m rawfuse` and the example, with no GPU."""

import runpy
from pathlib import Path

from rawfuse.demo.main import main
from rawfuse.demo.workloads import HEADLINE


def test_demo_says_so_and_prints_every_plan(no_gpu, capsys):
    assert main([]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("No GPU")
    assert printed.count("on sm_90a") == printed.count("on NumPy:") == len(HEADLINE)
    assert "(1024, 8192) -> (1, 8192, 1024, 1)" in printed


def test_example(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "residual_block.py", run_name="__main__")
    assert "(512, 64) -> (512, 64)" in capsys.readouterr().out
