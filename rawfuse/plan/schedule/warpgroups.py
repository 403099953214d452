"""What Hopper's kernels share: the shape of their launch, and the text of their tensor-core instruction."""

from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Kernel, Part
from rawfuse.plan.tiles import WARP


def launched_like_product(
    name: str, clusters: int, abreast: int, shared_bytes: int, parts: tuple[Part, ...] = ()
) -> Kernel:
    constants = {"CLUSTERS": f"__cluster_dims__({abreast})" if abreast > 1 else ""}  # even 1 would change the placement
    return Kernel(
        name, clusters * abreast, 16 * WARP, constants, {}, shared_bytes=shared_bytes, arch="sm_90a", parts=parts
    )


def wgmma(width: int, element: Element, from_registers: bool) -> dict[str, str]:
    """The instruction's text, which lists every sum. kernels/wgmma.cuh gives the operands that follow those."""
    kind, count = "bf16" if element is Element.bfloat16 else "f16", width // 2
    *sums, add, weight = (f"%{at}" for at in range(count + 2))
    x = "{" + ", ".join(f"%{count + 2 + at}" for at in range(4)) + "}" if from_registers else f"%{count + 2}"
    name = f"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{kind}.{kind}"
    operands = f"{{{', '.join(sums)}}}, {x}, {weight}, add, 1, 1, {'0' if from_registers else '0, 0'}"
    return {
        "WGMMA": f'"{{.reg .pred add; setp.ne.b32 add, {add}, 0; {name} {operands};}}"',
        "WGMMA_SUMS": ", ".join(f'"+f"(sums[{at}])' for at in range(count)),
    }
