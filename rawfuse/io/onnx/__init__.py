"""`rf.from_onnx`. The modules beside this one need the onnx package."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from rawfuse.checkpoints import FilePath
from rawfuse.layers import Sequential

if TYPE_CHECKING:
    from onnx import ModelProto


def from_onnx(path: "FilePath | ModelProto") -> Sequential:
    """The model in an ONNX file or a ModelProto, in eval mode and for any batch size.

    Raises a ValueError that names the first node that layers cannot express.
    """
    if not find_spec("onnx"):
        raise ImportError('from_onnx needs the onnx package: install rawfuse with its "onnx" extra')
    from rawfuse.io.onnx.model import convert, read

    return convert(read(path)).eval()
