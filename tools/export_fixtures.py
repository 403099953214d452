"""Writes the files of tests/fixtures/pytorch with PyTorch itself, which the tests do not need."""

from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import Linear, Sequential, functional

FOLDER = Path(__file__).parents[1] / "tests" / "fixtures" / "pytorch"


class Custom(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def block():
    def forward(own, x):
        x = own.norm(x + own.fc2(functional.gelu(own.fc1(x))))
        return x + own.down(functional.silu(own.gate(x)) * own.up(x))

    sizes = {"fc1": (6, 9), "fc2": (9, 6), "gate": (6, 7), "up": (6, 7), "down": (7, 6)}
    return Custom(forward, norm=nn.LayerNorm(6), **{name: Linear(*each) for name, each in sizes.items()})


def activations():
    layers = [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Softplus(), nn.Softsign(), nn.Hardswish()]
    layers += [nn.Hardsigmoid(), nn.ReLU6(), nn.ELU(0.5), nn.CELU(0.7), nn.SELU(), nn.LeakyReLU(), nn.PReLU(4)]
    return Sequential(*(each for layer in layers for each in (Linear(4, 4), layer)), nn.Dropout(), nn.LogSoftmax(1))


def reshapes(own, x):
    rows = own.first(x.reshape(-1, 3)).reshape(x.shape[0], 2, 4)
    flat = functional.max_pool1d(own.second(rows.view(x.size(0), -1)).unsqueeze(1), 2).squeeze(1)
    return own.head(functional.avg_pool1d(flat.unsqueeze(1), 3).squeeze(1)).squeeze(-1)


def sequential():
    norms = nn.PReLU(8), nn.BatchNorm1d(8), nn.GroupNorm(2, 8), nn.LayerNorm(8), nn.RMSNorm(8)
    return Sequential(Linear(6, 8), Sequential(*norms), nn.Dropout(), Linear(8, 2, bias=False))


def images():
    norms = [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.InstanceNorm2d(4, track_running_stats=True)]
    return Sequential(*norms, nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), Linear(4, 2))


def twins():
    """Equal weights, which the older exporter stores once and reaches through Identity nodes."""
    return Sequential(Linear(6, 8), nn.LayerNorm(8), nn.Tanh(), nn.LayerNorm(8), nn.LayerNorm((5, 8)))


EXPORTERS = {
    "script14": {"dynamo": False, "opset_version": 14},
    "script17_dynamic": {"dynamo": False, "opset_version": 17, "input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}},
    "dynamo20": {"dynamo": True, "opset_version": 20},
    "dynamo18_dynamic": {"dynamo": True, "opset_version": 18, "dynamic_shapes": ({0: "n"},)},
    "dynamo23": {"dynamo": True, "opset_version": 23},
}
USUAL = list(EXPORTERS)[:4]
MODELS = {
    "activations": (activations, (3, 4), USUAL),
    "block": (block, (2, 5, 6), USUAL),
    "twins": (twins, (3, 5, 6), USUAL[:2]),
    "norms": (sequential, (3, 6), ["dynamo20", "dynamo18_dynamic", "dynamo23"]),
    "images": (images, (3, 4, 3, 5), ["script14", "dynamo20", "dynamo18_dynamic"]),
    "reshapes": (
        lambda: Custom(reshapes, first=Linear(3, 4), second=Linear(8, 13), head=Linear(2, 1)),
        (3, 2, 3),
        USUAL,
    ),
    "single": (
        lambda: Sequential(nn.Flatten(), Linear(6, 200), nn.MaxPool1d(2), nn.GroupNorm(4, 100)),
        (1, 2, 3),
        ["dynamo20"],
    ),
    "glu": (lambda: Sequential(Linear(6, 8), nn.GLU(), nn.Softplus(2, 1), nn.Softshrink(0.3)), (3, 6), ["dynamo20"]),
    "measuring": (lambda: nn.BatchNorm1d(6, track_running_stats=False), (4, 6), ["script14", "dynamo20"]),
}


def drawn(build):
    torch.manual_seed(0)
    model = build().eval()
    for key, value in model.state_dict().items():
        if value.is_floating_point() and build is not twins:
            value.copy_(torch.rand_like(value) + 0.5 if "var" in key else torch.randn_like(value) * 0.6)
    return model


def export(model, shape, path, options):
    path.with_suffix(".onnx.data").unlink(missing_ok=True)
    torch.onnx.export(model, (torch.randn(shape),), path, **options)
    # The exporter's notes have stack traces, with the paths of the machine that ran it.
    proto = onnx.load(path, load_external_data=False)
    for each in (proto.graph, *proto.graph.node, *proto.graph.input, *proto.graph.output, *proto.graph.value_info):
        each.ClearField("metadata_props")
        each.ClearField("doc_string")
    path.write_bytes(proto.SerializeToString())
    if not any(map(onnx.external_data_helper.uses_external_data, proto.graph.initializer)):
        path.with_suffix(".onnx.data").unlink(missing_ok=True)


def main():
    FOLDER.mkdir(exist_ok=True)
    for name, (build, shape, exporters) in MODELS.items():
        for exporter in exporters:
            export(drawn(build), shape, FOLDER / f"{name}-{exporter}.onnx", EXPORTERS[exporter])

    x, custom = torch.linspace(-2, 3, 24).reshape(4, 6).sin(), drawn(block)
    save_file(drawn(sequential).state_dict(), FOLDER / "sequential.safetensors")
    save_file(
        {f"layer.1.{key}": value.bfloat16() for key, value in custom.state_dict().items()}, FOLDER / "block.safetensors"
    )
    with torch.no_grad():
        np.savez(FOLDER / "results.npz", x=x, sequential=drawn(sequential)(x), block=custom.bfloat16().float()(x))


if __name__ == "__main__":
    main()
