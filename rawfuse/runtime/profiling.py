"""NVTX ranges that name a call's steps as `explain` does."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cupy.cuda import nvtx

from rawfuse.plan import Plan
from rawfuse.plan.steps import layers_of
from rawfuse.runtime.bound import Bases, Bound

_MOST_LAYERS_NAMED = 12


def step_names(plan: Plan) -> list[tuple[str, int]]:
    """Each with its count of launches. None unless a profiler is listening, which NVTX learns from this variable."""
    if "NVTX_INJECTION64_PATH" not in os.environ:
        return []
    names = []
    for number, (steps, launches) in enumerate(plan.steps, 1):
        layers = [str(origin) for origin in layers_of(steps)]
        listed = layers[:_MOST_LAYERS_NAMED] + ["..."] * (len(layers) > _MOST_LAYERS_NAMED)
        names.append((f"rawfuse step {number} ({', '.join(listed)})", len(launches)))
    return names


class _Range:
    def __init__(self, name: str, launches: Sequence[Bound]) -> None:
        self._name, self._launches = name, launches

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        return partial(self._launch, [launch.prepare(bases, stream) for launch in self._launches])

    def _launch(self, calls: list[Callable[[], object]]) -> None:
        nvtx.RangePush(self._name)
        try:
            for call in calls:
                call()
        finally:
            nvtx.RangePop()


def in_ranges(launches: Sequence[Bound], names: Sequence[tuple[str, int]]) -> Iterator[Bound]:
    first = 0
    for name, count in names:
        yield _Range(name, launches[first : first + count])
        first += count
