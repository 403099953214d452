"""The types that values are stored as."""

from enum import Enum

VECTOR_BYTES = 16  # the widest load


class Element(Enum):
    """Each is named as NumPy's dtype, and has a CUDA type and a size in bytes."""

    float16 = "Half", 2
    bfloat16 = "BFloat", 2
    float32 = "float", 4
    float64 = "double", 8
    int64 = "i64", 8

    def __init__(self, cuda: str, size: int) -> None:
        self.cuda, self.size = cuda, size

    @property
    def real(self) -> "Element":
        """What kernels compute in."""
        return Element.float64 if self.size == 8 else Element.float32

    @property
    def widest_vector(self) -> int:
        return VECTOR_BYTES // self.size
