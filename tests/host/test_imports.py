"""Imports run one way, and stay within what the package declares."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ORDER = ["checkpoints", "layers", "plan", "kernels", "runtime", "io", "checking", "demo", "__init__", "__main__"]
LIBRARIES = {
    "checkpoints": ["ml_dtypes", "safetensors"],
    "layers": ["ml_dtypes"],
    "runtime": ["cupy"],
    "io": ["google", "onnx", "safetensors"],
}
SOURCES = sorted(path.relative_to(ROOT) for path in ROOT.glob("rawfuse/**/*.py"))
IMPORT_THE_RUNTIME_LATE = (Path("rawfuse/layers/base.py"), Path("rawfuse/layers/arrays.py"))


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
    if path in IMPORT_THE_RUNTIME_LATE:
        earlier.append("runtime")  # for device arrays and explain
    libraries = {*sys.stdlib_module_names, "numpy", *LIBRARIES.get(stage, [])}
    for package, *inside in (name.split(".") for name in imports(path)):
        assert inside[0] in earlier if package == "rawfuse" else package in libraries


def test_no_modules_import_each_other_in_a_cycle():
    modules = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in SOURCES}
    graph = TopologicalSorter()
    for module, path in modules.items():
        for name in imports(path):
            if not (path in IMPORT_THE_RUNTIME_LATE and name.startswith("rawfuse.runtime.")):
                graph.add(module, name if name in modules else name.rpartition(".")[0])
    graph.prepare()  # raises, and names the cycle


def test_the_tests_do_not_import_pytorch():
    assert not [name for path in ROOT.glob("tests/**/*.py") for name in imports(path) if name.startswith("torch")]


def test_importing_rawfuse_imports_nothing_slow():
    script = "import sys, rawfuse; print(sys.modules.keys() & {'cupy', 'ml_dtypes', 'onnx'})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
