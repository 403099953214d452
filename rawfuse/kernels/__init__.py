"""The CUDA sources, and the little code that turns a planned kernel into one compilable string."""

from rawfuse.kernels.assembly import Assembly, assemble

__all__ = ["Assembly", "assemble"]
