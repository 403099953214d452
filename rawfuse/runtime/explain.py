"""`Layer.explain`: plans for the GPU at hand or for a named architecture, and compiles nothing."""

from typing import Any

from rawfuse.kernels import assemble
from rawfuse.layers.arguments import integers
from rawfuse.layers.arrays import on_device, on_host
from rawfuse.layers.base import Layer
from rawfuse.plan import plan, typical_target
from rawfuse.plan.describe import describe
from rawfuse.runtime import gpu
from rawfuse.runtime.layout import input_tensor


def explain(model: Layer, x: Any, arch: str | None, source: bool, tf32: bool) -> str:
    shape = integers("shape", x, least=0) if isinstance(x, tuple | list) else model.require_floats(x)
    if arch is not None:
        target = typical_target(arch)
    elif on_host(x):
        return (
            f"{shape} -> {model.output_shape(shape)}: NumPy input runs the float64 reference on the host, unfused.\n"
            'For the kernels\' plan, pass a CuPy array, a shape, or arch="sm_90a".'
        )
    else:
        try:
            target = gpu.device_target(x.device.id if on_device(x) else gpu.current_device())
        except gpu.NoGpuError as error:
            raise gpu.NoGpuError(f'{error}. To plan with no GPU, name an architecture: arch="sm_90a"') from error

    planned = plan(model, shape if isinstance(x, tuple | list) else input_tensor(model, x), target, tf32)
    sources = [f"// ---- {kernel.name} ----\n{assemble(kernel).source}" for kernel in planned.kernels if source]
    return "\n\n".join([describe(planned), *sources])
