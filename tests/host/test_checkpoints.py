"""`load_state_dict` on what PyTorch saved. tools/export_fixtures.py wrote the files."""

import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import rawfuse as rf
from rawfuse import Linear, Sequential

FIXTURES = Path(__file__).parents[1] / "fixtures" / "pytorch"
RESULTS = dict(np.load(FIXTURES / "results.npz"))
RENAME = {
    "fc1": "0.0",
    "fc2": "0.2",
    "norm": "1",
    "gate": "2.0.0.0",
    "up.weight": "2.0.1.weight",
    "up": "2.0.1",
    "down": "2.1",
}


def sequential():
    norms = rf.PReLU(8), rf.BatchNorm(8), rf.GroupNorm(2, 8), rf.LayerNorm(8), rf.RMSNorm(8)
    return Sequential(Linear(6, 8), Sequential(*norms), rf.Dropout(), Linear(8, 2, bias=False)).eval()


def block():
    gated = rf.Residual(rf.Gated(Sequential(Linear(6, 7), rf.SiLU()), Linear(6, 7)), Linear(7, 6))
    return Sequential(rf.Residual(Linear(6, 9), rf.GELU(), Linear(9, 6)), rf.LayerNorm(6), gated).eval()


def problems(model, state, **options):
    before = model.state_dict()
    with pytest.raises(ValueError, match="does not fit") as raised:
        model.load_state_dict(state, **options)
    np.testing.assert_equal(model.state_dict(), before)
    return [line.strip() for line in str(raised.value).splitlines()[1:]]


@pytest.mark.parametrize("form", ["mapping", "safetensors", "npz", "compressed npz in Fortran order"])
@pytest.mark.parametrize(("saved_under", "prefix"), [("", ""), ("net.", "net."), ("a.1.", "a.1"), ("net_", "net_")])
def test_the_same_sequential(tmp_path, form, saved_under, prefix):
    state = {saved_under + key: value for key, value in load_file(FIXTURES / "sequential.safetensors").items()}
    state |= {"a.10.weight": np.ones(1)} if prefix else {}
    if form == "safetensors":
        save_file(state, state := tmp_path / "model.safetensors")
    elif form == "npz":
        np.savez(path := tmp_path / "model.npz", **state)
        state = str(path)
    elif form != "mapping":
        np.savez_compressed(path := tmp_path / "model.npz", **{key: value.copy("F") for key, value in state.items()})
        state = path
    model = sequential()
    model.load_state_dict(state, prefix=prefix)
    np.testing.assert_allclose(model(RESULTS["x"]), RESULTS["sequential"], rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="WRITEABLE"):
        model[0].weight.flags.writeable = True


def test_a_custom_module_in_bfloat16():
    model = block()
    model.load_state_dict(FIXTURES / "block.safetensors", prefix="layer.1", rename=RENAME)
    assert model[0][0].weight.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(model(RESULTS["x"]), RESULTS["block"], rtol=1e-5, atol=1e-6)


def test_bfloat16_loads_in_a_program_that_has_not_imported_it():
    script = "import sys, rawfuse as rf; rf.LayerNorm(6).load_state_dict(sys.argv[1], prefix='layer.1.norm')"
    assert subprocess.run([sys.executable, "-c", script, FIXTURES / "block.safetensors"], check=False).returncode == 0


def test_modules_can_be_left_out_or_be_the_model_itself():
    layer, rename = Linear(6, 9), dict.fromkeys(RENAME) | {"fc1": ""}
    layer.load_state_dict(FIXTURES / "block.safetensors", prefix="layer.1.", rename=rename)
    assert layer.bias.tobytes() == load_file(FIXTURES / "block.safetensors")["layer.1.fc1.bias"].tobytes()


def test_every_problem_is_listed_under_the_files_keys():
    rename = RENAME | {"fc1": "0.2", "fc2": "0.0", "down": "9", "nrom": "1", "gate.bias": "2.0.1.bias"}
    assert problems(block(), FIXTURES / "block.safetensors", prefix="layer.1.", rename=rename) == [
        "rename has 'nrom', which is in no key",
        "2.0.0.0.bias is missing",
        "2.1.weight is missing",
        "2.1.bias is missing",
        "layer.1.down.bias is unexpected as 9.bias",
        "layer.1.down.weight is unexpected as 9.weight",
        "2.0.1.bias is given more than once, by layer.1.gate.bias and layer.1.up.bias",
        "0.0.weight (from layer.1.fc2.weight) wants shape (9, 6), got (6, 9); transpose it",
        "0.0.bias (from layer.1.fc2.bias) wants shape (9,), got (6,)",
        "0.2.weight (from layer.1.fc1.weight) wants shape (6, 9), got (9, 6); transpose it",
        "0.2.bias (from layer.1.fc1.bias) wants shape (6,), got (9,)",
    ]
    assert problems(rf.Bias(1), {"bias": [1.0]}, prefix="net") == ["no key starts with 'net.'", "bias is missing"]
    assert problems(rf.Bias(1), {"module.bias": [1.0]})[0] == "all its keys are there under prefix='module.'"


def test_a_shared_layer_needs_one_value_under_any_of_its_keys():
    model = Sequential(*[rf.Bias(1)] * 3)
    model.load_state_dict({"1.bias": [2.0]})
    assert model(np.zeros(1)) == 6
    assert problems(model, {"0.bias": [1.0], "1.bias": [1.0], "2.bias": [3.0]}) == [
        "2.bias differs from an earlier key's value, but the model uses one layer for both"
    ]


def test_nothing_is_unpickled(tmp_path):
    np.savez(path := tmp_path / "objects.npz", bias=np.array([None]))
    assert problems(rf.Bias(1), path)[0].startswith("bias cannot be read: Object arrays")
    with zipfile.ZipFile(path := tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with pytest.raises(ValueError, match=r"rawfuse does not read them; save with safetensors\.torch"):
        rf.Bias(1).load_state_dict(path)


def test_a_truncated_npz(tmp_path):
    (path := tmp_path / "cut.npz").write_bytes((FIXTURES / "results.npz").read_bytes()[:300])
    with pytest.raises(ValueError, match=r"cut\.npz is not a whole \.npz file"):
        rf.Bias(1).load_state_dict(path)


_PEAK = """
import sys, numpy as np, rawfuse as rf
def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]) * 1024
before, model = peak(), rf.Sequential(rf.Linear(4096, 4096), rf.Linear(4096, 4096))
model.load_state_dict(sys.argv[1])
print((peak() - before) / 2**27)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_loading_holds_each_weight_once(tmp_path, suffix):
    model, path = Sequential(Linear(4096, 4096), Linear(4096, 4096)), tmp_path / f"model.{suffix}"
    state = {key: np.ones(value.shape, np.float32) for key, value in model.state_dict().items()}
    np.savez(path, **state) if suffix == "npz" else save_file(state, path)
    assert float(subprocess.check_output([sys.executable, "-c", _PEAK, path])) < 1.2
