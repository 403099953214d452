"""`rf.save` and `rf.load`."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import rawfuse as rf
from tests import every_layer
from tests.functions import FUNCTIONS, SAMPLES
from tests.random_models import for_random_cases

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "version1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(loaded, model, x):
    assert repr(loaded) == repr(model)
    assert [(key, layer.training) for key, layer in loaded.walk()] == [
        (key, layer.training) for key, layer in model.walk()
    ]
    assert len({layer for _, layer in loaded.walk()}) == len({layer for _, layer in model.walk()})
    np.testing.assert_array_equal(loaded(x), model(x), strict=True)
    for key, value in model.state_dict().items():
        assert (loaded.state_dict()[key].dtype, loaded.state_dict()[key].tobytes()) == (value.dtype, value.tobytes())


def test_a_version_1_file_opens_whole():
    """Never write this file again: it stands for those that users have."""
    model = rf.load(VERSION_1)
    kinds = {type(layer) for _, layer in model.walk()}
    assert len(kinds) == 45
    assert model["first"] is model[3][1]
    assert model["norms"][1][0].num_batches_tracked == 1
    np.testing.assert_allclose(model(every_layer.INPUT), np.load(FIXTURES / "version1.npy"), rtol=1e-6)


def test_every_kind_of_layer_comes_back(path):
    model = every_layer.build()
    saved = {type(layer) for _, layer in model.walk()} | {rf.ArgMin, rf.ArgMax, rf.Layer}
    assert saved == {getattr(rf, name) for name in rf.layers.__all__}
    rf.save(model, path)
    assert load_file(path).keys() == model.state_dict().keys()
    assert_same(rf.load(str(path)), model, every_layer.INPUT)


def test_any_model_comes_back(path):
    def comes_back(case):
        rf.save(case.model, path)
        assert_same(rf.load(path), copy.deepcopy(case.model), case.input())

    for_random_cases(comes_back, 60, 2)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_function_comes_back_as_the_same_data(path, name):
    layer = rf.Pointwise(FUNCTIONS[name])
    rf.save(layer, path)
    assert_same(rf.load(path), layer, SAMPLES)


@pytest.mark.parametrize("base", [rf.Pointwise, rf.Residual])
def test_a_class_of_the_users_own_is_refused(path, base):
    own = type(base.__name__, (base,), {})(np.tanh if base is rf.Pointwise else rf.Tanh())
    with pytest.raises(TypeError, match=f"cannot save layer 1: {base.__name__} is a class of your own"):
        rf.save(rf.Sequential(rf.ReLU(), own), path)
    assert not list(path.parent.iterdir())


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def disk_full(_, target, __):
        Path(target).write_bytes(b"half")
        raise OSError("No space left on device")

    rf.save(rf.Linear(2, 2), path)
    before = path.read_bytes()
    monkeypatch.setattr("rawfuse.io.saving.save_file", disk_full)
    with pytest.raises(OSError, match="No space"):
        rf.save(rf.Linear(3, 3), path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_saving_keeps_links_and_permissions(path):
    (usual := path.with_name("usual")).touch()
    rf.save(rf.ReLU(), path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    rf.save(rf.Tanh(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, repr(rf.load(path))) == (True, 0o640, "Tanh()")


def test_wrong_arguments(path):
    with pytest.raises(TypeError, match="wants a model and then a path"):
        rf.save(path, rf.ReLU())
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        rf.save(rf.ReLU(), path / "deeper")
    with pytest.raises(FileExistsError, match="is a folder or a device"):
        rf.save(rf.ReLU(), path.parent)
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        rf.load(path)


@pytest.mark.parametrize("share", [0, 0.0001, 0.3, 0.999])
def test_a_truncated_file(path, share):
    whole = VERSION_1.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match=r"model\.safetensors is not a whole"):
        rf.load(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sequential.safetensors", "use load_state_dict"),
        ("results.npz", "no layers"),
        ("glu-dynamo20.onnx", "not a whole"),
    ],
)
def test_a_foreign_file(name, message):
    with pytest.raises(ValueError, match=message):
        rf.load(FIXTURES / "pytorch" / name)


def test_a_newer_version(path):
    with safe_open(VERSION_1, "np") as file:
        save_file(file.get_tensors(), path, file.metadata() | {"rawfuse_version": "2"})
    with pytest.raises(ValueError, match="has format version 2, and this rawfuse reads up to 1; upgrade"):
        rf.load(path)


def pointwise(*operations):
    return [
        {"kind": "Pointwise", "training": True, "function": {"name": "f", "operations": [*operations, ["positive", 1]]}}
    ]


@pytest.mark.parametrize(
    "records",
    [
        [],
        7,
        [{"kind": "__import__", "training": True, "settings": {"name": "os"}}],
        [{"kind": "Add", "training": True, "settings": {"c": "1; boom()"}}],
        [{"kind": "GELU", "training": True, "settings": {"approximate": "boom()"}}],
        [{"kind": "Residual", "training": True, "children": {"0": 0}}],
        pointwise(["boom", 0]),
        pointwise(["load", 0]),
        pointwise(["add", 0, "boom()"]),
        pointwise(["add", 0]),
        pointwise(["add", 0, 5]),
    ],
)
def test_a_damaged_list_of_layers(path, records):
    save_file({}, path, {"rawfuse_version": "1", "rawfuse_layers": json.dumps(records)})
    with pytest.raises(ValueError, match="has a damaged list of layers"):
        rf.load(path)
