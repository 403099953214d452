"""Imports run one way, and stay within what the package declares."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ORDER = ["layers", "plan", "kernels", "runtime", "checking", "demo", "__init__", "__main__"]
SOURCES = sorted(path.relative_to(ROOT) for path in ROOT.glob("rawfuse/**/*.py"))


def imports(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", SOURCES, ids=str)
def test_a_stage_imports_only_earlier_ones(path):
    stage = path.parts[1].removesuffix(".py")
    earlier = ORDER[: ORDER.index(stage) + 1]
    if path == Path("rawfuse/layers/base.py"):
        earlier.append("runtime")  # late, inside __call__ and explain
    libraries = {*sys.stdlib_module_names, "numpy", *(["cupy"] if stage == "runtime" else [])}
    for package, *inside in (name.split(".") for name in imports(path)):
        assert inside[0] in earlier if package == "rawfuse" else package in libraries


def test_the_tests_do_not_import_pytorch():
    assert not [name for path in ROOT.glob("tests/**/*.py") for name in imports(path) if name.startswith("torch")]


def test_importing_rawfuse_does_not_import_cupy():
    script = "import sys, rawfuse; print('cupy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
