"""`rf.save` and `rf.load`. docs/files.md gives the format, which every later release must read."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from rawfuse import layers
from rawfuse.checkpoints import FilePath, open_checkpoint
from rawfuse.layers import Dropout, Layer, Pointwise
from rawfuse.layers.containers import Container
from rawfuse.layers.limits import require_size
from rawfuse.layers.parameter import Statistic

VERSION = 1
_KINDS: dict[str, Any] = {name: getattr(layers, name) for name in layers.__all__ if name != "Layer"}


def save(model: Layer, path: FilePath) -> None:
    """Writes the layers, their modes and their weights as one safetensors file. A failure leaves `path` as it was."""
    if not isinstance(model, Layer):
        raise TypeError(f"save wants a model and then a path, got {type(model).__name__} first")
    metadata = {"rawfuse_version": str(VERSION), "rawfuse_layers": json.dumps(_records(model))}
    target = Path(path).resolve()  # so that a link stays one
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}, since there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot save to {path}, which is a folder or a device")
    with TemporaryDirectory(prefix=".rawfuse-", dir=target.parent) as folder:
        whole, usual = Path(folder, "whole"), Path(folder, "usual")
        save_file(model.state_dict(), whole, metadata)
        with whole.open("r+b") as written:
            os.fsync(written.fileno())
        usual.touch()  # safetensors makes its files private
        shutil.copymode(target if target.exists() else usual, whole)
        whole.replace(target)


def load(path: FilePath) -> Layer:
    """The model that `save` wrote, in the mode that it had. Nothing in the file is run."""
    with open_checkpoint(path) as checkpoint:  # once, since a new save may replace it meanwhile
        model = _layers_of(checkpoint.metadata, path)
        model.load_state_dict(checkpoint)
    return model


def _layers_of(metadata: Mapping[str, str], path: FilePath) -> Layer:
    if (version := metadata.get("rawfuse_version")) is None:
        raise ValueError(f"{path} has weights but no layers, so rf.save did not write it; use load_state_dict")
    if version != str(VERSION):
        raise ValueError(f"{path} has format version {version}, and this rawfuse reads up to {VERSION}; upgrade it")
    try:
        return _built(json.loads(metadata["rawfuse_layers"]))
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has a damaged list of layers: {error!r}") from error


def _records(model: Layer) -> list[dict[str, Any]]:
    """Each layer once, after those inside it."""
    records: dict[Layer, dict[str, Any]] = {}
    for key, layer in reversed(list(model.walk())):
        if _KINDS.get(kind := type(layer).__name__) is not type(layer):
            where = f"layer {key}" if key else "the model"
            raise TypeError(f"cannot save {where}: {kind} is a class of your own, and a file holds no code")
        record = records.setdefault(layer, {"kind": kind, "training": layer.training, "settings": layer.settings})
        if isinstance(layer, Pointwise):
            record["function"] = layer.as_data()
        elif isinstance(layer, Dropout):
            record["generator"] = layer.generator.numpy().tolist()
    numbers = {layer: number for number, layer in enumerate(records)}
    for layer, record in records.items():
        if isinstance(layer, Container):
            record["children"] = {key: numbers[child] for key, child in layer.children.items()}
    return list(records.values())


def _built(records: list[dict[str, Any]]) -> Layer:
    require_size("file", len(records), 0)
    built: list[Layer] = []
    for record in records:
        kind = _KINDS[record["kind"]]
        if kind is Pointwise:
            layer: Layer = Pointwise.from_data(**record["function"])
        elif issubclass(kind, Container):
            layer = kind({key: built[number] for key, number in record["children"].items()})
        else:
            layer = kind(**record["settings"])
        if isinstance(layer, Dropout):
            layer.hold("_generator", Statistic(np.array(record["generator"], np.int64).reshape(2)))
        layer.training = bool(record["training"])
        built.append(layer)
    return built[-1]
