"""The sweep covers what it says, and the report fills the manual's tables from pytest-benchmark's JSON."""

import json
import shutil

import rawfuse as rf
from benchmarks import report
from benchmarks.chart import LABELS
from benchmarks.results import Results
from benchmarks.sweep import CASES, WAYS, draw_case
from rawfuse.plan import plan, typical_target


def test_a_sweep_has_every_layer_way_dtype_mode_and_view():
    kinds, seen = set(), set()
    for number in range(CASES):
        case = draw_case(0, number)
        plan(case.model, case.shape, typical_target("sm_90a"))
        kinds |= {type(layer) for _, layer in case.model.walk()}
        seen |= {case.way, case.dtype.name, case.precision, case.view, case.model.training}
    public = {each for name in rf.__all__ if isinstance(each := getattr(rf, name), type) and issubclass(each, rf.Layer)}
    assert CASES >= 100
    assert kinds == public - {rf.Layer}
    assert seen >= {*WAYS, True, False, "float16", "bfloat16", "float32", "float64", "tf32", "transposed", "strided"}


def write_results(path, *cases):
    """Each case is a test, a name, and its contenders' seconds."""
    known = {"shape": [8, 9], "error": 1.5e-7, "floor_seconds": 1e-3, "sustained_seconds": 3e-3, "way": "bare"}
    benchmarks = [
        {
            "fullname": f"benchmarks/{test}.py::{test}[{name}-{contender}]",
            "group": name,
            "stats": {"median": seconds},
            "extra_info": known | {"contender": contender, "seed": 3},
        }
        for test, name, times in cases
        for contender, seconds in times.items()
    ]
    path.write_text(json.dumps({"machine_info": {"rawfuse": {"Card": "A card"}}, "benchmarks": benchmarks}))
    return path


def test_the_report_takes_the_fastest_pytorch_and_the_latest_run_and_lists_losses(tmp_path):
    times = {"rawfuse": 2e-3, "rawfuse_cublas": 8e-3, "torch_eager": 9e-3, "torch_graph": 8e-3}
    tests = ["test_chain", "test_sweep", "test_drawn_shape", "test_drawn_network", "test_drawn_float32"]
    cases = [("test_float32", name, times) for name in LABELS] + [(test, "x", times) for test in tests]
    whole = write_results(tmp_path / "whole.json", *cases, ("test_drawn_float16", "x", {"rawfuse": 4e-3}))
    later = write_results(tmp_path / "later.json", ("test_chain", "x", {"rawfuse": 16e-3}))
    shutil.copy(report.DOCS / "performance.md", tmp_path)

    pages = []
    for _ in range(2):
        report.write_report(Results([whole, later]), tmp_path)
        pages.append((tmp_path / "performance.md").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]
    assert "| Card | A card |" in pages[0]
    assert "| `mish_groupnorm` | 8 × 9 | 4.00× | 2.00 ms | 8.00 ms | 50% | 1.5e-7 | 1.5e-7 |" in pages[0]
    assert "| 0.50× | 16.0 ms | 8.00 ms |\n<!-- end -->" in pages[0].partition("## Where rawfuse loses")[2]
    assert "4.0×   2.00 ms / 8.00 ms" in (tmp_path / "headline.svg").read_text(encoding="utf-8")
