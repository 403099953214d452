"""What becomes of a reduction's results (kernels/ending.cuh), and the launch that completes partial ones."""

from dataclasses import dataclass, replace

from rawfuse.plan.addressing import Frame, View
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Extension, Function, Kernel
from rawfuse.plan.memory import Address, Scratch, Stored, Tensor
from rawfuse.plan.steps import Chain, Measure, Origin, Reduce, Running, origins
from rawfuse.plan.target import Target
from rawfuse.plan.tiles import ceil_div

# The most bytes of a partial result, for the structs of kernels/statistics.cuh and then of kernels/reductions.cuh.
STATISTICS = {"Moments": 32, "MeanSquare": 32, "Softmax": 16, "LogSoftmax": 16, "LogSumExp": 16}
PARTIAL_BYTES = STATISTICS | {"Minimum": 8, "Maximum": 8, "Sum": 8, "Mean": 8, "ArgMinimum": 16, "ArgMaximum": 16}
_THREADS = 256


def tracking_channels(running: Running | None) -> Extension:
    """What kernels/tracking.cuh needs, for a norm whose groups are its channels."""
    if running is None or running.batches is None:
        return Extension()
    (channels,) = running.mean.shape
    batches = Stored(running.batches, Element.int64, updated=True, repeats=channels)
    arguments: dict[str, Argument] = {
        "means": Tensor.of(running.mean, Element.float32, updated=True),
        "variances": Tensor.of(running.variance, Element.float32, updated=True),
        "batches": Tensor.dense(batches, (channels,), Element.int64),
        "momentum": -1.0 if running.momentum is None else running.momentum,
    }
    return Extension({"TRACK_RUNNING": 1}, arguments)


@dataclass(frozen=True)
class Ending:
    """A reduction into `outputs` results, and what the kernel that completes it does with them."""

    reduction: str
    outputs: int
    layers: tuple[Origin, ...]
    own_constants: dict[str, int | str]
    own_arguments: dict[str, Argument]
    after: Function | None = None

    @property
    def constants(self) -> dict[str, int | str]:
        return {"REDUCTION": self.reduction, "PARTIAL_BYTES": PARTIAL_BYTES[self.reduction], **self.own_constants}

    @property
    def arguments(self) -> dict[str, Argument]:
        return {"outputs": self.outputs, **self.own_arguments}

    def functions(self, vector: int) -> dict[str, Function]:
        """For `vector` outputs at a time."""
        return {"after": replace(self.after, frame=replace(self.after.frame, vector=vector))} if self.after else {}

    def partials(self, count: int) -> Address:
        """Room for `count` partial results of each output."""
        return Address(Scratch(count * self.outputs * PARTIAL_BYTES[self.reduction]))

    def put_off(self, partials: Address, outputs: int) -> "Ending":
        """The ending of a kernel that leaves `outputs` partial results a chunk."""
        return Ending(self.reduction, outputs, self.layers[:1], {"TO_PARTIALS": 1}, {"partials": partials})


def storing(reduce: Reduce, group_size: int, after: Chain, result: Tensor) -> Ending:
    view = View.flat(result)
    arguments: dict[str, Argument] = {"result": result, "group_size": group_size}
    return Ending(reduce.reduction, view.cols, origins(reduce, *after), {}, arguments, Function(after, Frame(view, 1)))


def measuring(measure: Measure, tracking: Extension) -> Ending:
    norm, outputs = measure.norm, View.flat(measure.normaliser[0][1]).cols
    arguments: dict[str, Argument] = {"eps": norm.eps, **dict(measure.normaliser), **tracking.arguments}
    return Ending(norm.statistic, outputs, (norm.origin,), {"TO_NORMALISERS": 1, **tracking.constants}, arguments)


def schedule_finish(partials: Address, chunks: int, parts: int, ending: Ending, target: Target) -> Kernel:
    """Merges partial results that lie as [chunk][output][part]."""
    # Two sizes of team are enough, and keep a new batch size from needing a new kernel.
    team = _THREADS if chunks * parts > _THREADS and ending.outputs < target.sm_count * 16 else 8
    return Kernel(
        "finish",
        blocks=ceil_div(ending.outputs * team, _THREADS),
        threads=_THREADS,
        constants={"TEAM": team, **ending.constants},
        arguments={"partials": partials, "length": chunks * parts, "parts": Divisor(parts), **ending.arguments},
        functions=ending.functions(1),
        layers=ending.layers,
    )
