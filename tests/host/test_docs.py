"""The manual's code runs, its links lead somewhere, and its reference leaves out no public name."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import rawfuse as rf

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
PAGES_WITH_CODE = [page for page, text in PAGES.items() if "```python" in text]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_COMMENT = re.compile(r"(?:#|//) (rawfuse/\S+)\n")
_WITHOUT_A_GPU = """\
import os, rawfuse, unittest.mock
os.environ["CUDA_VISIBLE_DEVICES"] = ""
rawfuse.check = unittest.mock.create_autospec(rawfuse.check)
"""


def write_models(folder):
    """The files that docs/files.md opens."""
    network = rf.Sequential(rf.Linear(64, 256), rf.BatchNorm(256), rf.ReLU(), rf.Linear(256, 10))
    block = rf.Sequential({"fc1": rf.Linear(64, 256), "fc2": rf.Linear(256, 64), "norm": rf.LayerNorm(64)})
    rf.save(network, folder / "model.safetensors")
    rf.save(block, folder / "block.safetensors")
    shutil.copyfile(ROOT / "tests/fixtures/pytorch/block-dynamo20.onnx", folder / "model.onnx")


def assert_runs(page, folder, on_gpu):
    """Runs a page's blocks as one script, beside a copy of rawfuse. A block that names a file is added to that."""
    shutil.copytree(ROOT / "rawfuse", folder / "rawfuse")
    write_models(folder)
    script = ""
    for language, code in _BLOCK.findall(PAGES[page]):
        if named := _FILE_COMMENT.match(code):
            with (folder / named[1]).open("a", encoding="utf-8") as file:
                file.write(code)
        elif language == "python" and ("import torch" not in code or find_spec("torch")):
            script += code
    if not script:
        pytest.skip("needs PyTorch")
    if not on_gpu:
        script = _WITHOUT_A_GPU + script.replace("import cupy as cp", "import numpy as cp")
    (folder / "page.py").write_text(script, encoding="utf-8")

    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    ran = subprocess.run([sys.executable, "page.py"], cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "MISMATCH" not in ran.stdout  # from rf.check


def prose(page):
    return _BLOCK.sub("", PAGES[page])


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES_WITH_CODE)
def test_code_runs_on_numpy(page, tmp_path):
    assert_runs(page, tmp_path, on_gpu=False)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = ((ROOT / page).parent / path if path else ROOT / page).resolve()
        assert target.exists()
        assert not anchor or anchor in anchors(target.relative_to(ROOT.resolve()).as_posix())


def test_the_reference_has_every_public_name():
    assert set(rf.__all__) <= set(re.findall(r"`(?:rf\.)?(\w+)", prose("docs/api.md")))
