"""The few facts about a GPU that a plan depends on."""

from dataclasses import dataclass

OLDEST_CAPABILITY = 75


@dataclass(frozen=True)
class Target:
    capability: int  # 90 for sm_90
    sm_count: int
    shared_bytes_per_sm: int
    split_product: bool  # whether Linear runs on our Hopper kernel rather than cuBLAS

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}{'a' if self.split_product else ''}"


# A common card of each architecture, for planning with no GPU.
_TYPICAL = (
    Target(75, 40, 64 << 10, False),
    Target(80, 108, 164 << 10, False),
    Target(86, 82, 100 << 10, False),
    Target(89, 128, 100 << 10, False),
    Target(90, 132, 228 << 10, False),
    Target(90, 132, 228 << 10, True),
    Target(100, 148, 228 << 10, False),
    Target(120, 170, 100 << 10, False),
)


def typical_target(arch: str) -> Target:
    for target in _TYPICAL:
        if target.arch == arch:
            return target
    raise ValueError(f"arch must be one of {', '.join(target.arch for target in _TYPICAL)}, got {arch!r}")
