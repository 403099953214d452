"""Reads the arrays of a .safetensors or .npz file, one at a time. Neither format can hold code."""

import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

FilePath: TypeAlias = str | os.PathLike[str]

_ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")
_INSTEAD_OF_A_PICKLE = (
    "PyTorch's own files can run code, so rawfuse does not read them; "
    'save with safetensors.torch.save_file(model.state_dict(), "model.safetensors")'
)


@dataclass(frozen=True)
class Checkpoint:
    keys: Sequence[str]
    read: Callable[[str], NDArray[Any]]  # gives a new array
    metadata: Mapping[str, str]


@contextmanager
def open_checkpoint(path: FilePath) -> Iterator[Checkpoint]:
    with open(path, "rb") as stream:  # for the system's own errors, which name the file
        if stream.read(4) in _ZIP_STARTS:
            try:
                with np.lib.npyio.NpzFile(stream) as arrays:
                    if any(name.endswith("data.pkl") for name in arrays.files):
                        raise ValueError(f"cannot load {path}: {_INSTEAD_OF_A_PICKLE}")
                    yield Checkpoint(arrays.files, arrays.__getitem__, {})
            except (BadZipFile, EOFError, OSError, RuntimeError, zlib.error) as error:
                raise ValueError(f"{path} is not a whole .npz file: {error}") from error
            return
    try:
        # A mapped file would count towards the process's memory, beside the arrays read from it.
        with safe_open(os.fspath(path), "np", backend="pread") as tensors:
            if any(tensors.get_slice(key).get_dtype() == "BF16" for key in tensors.keys()):  # noqa: SIM118
                import_module("ml_dtypes")  # which teaches NumPy that type, but can take a second
            yield Checkpoint(tensors.keys(), tensors.get_tensor, tensors.metadata() or {})
    except SafetensorError as error:
        raise ValueError(f"{path} is not a whole .safetensors or .npz file: {error}") from error
