"""Queues launches as a CUDA graph of our own, which the driver takes in half the time of even one kernel.

The graph is built node by node. Capturing one would make a device-wide wait in any other thread an error meanwhile.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from rawfuse.runtime.bound import ADDRESSES_KEPT, SCRATCH, Bases, BoundFill, BoundKernel
from rawfuse.runtime.driver import Handle, driver_function, require_success
from rawfuse.runtime.gpu import require
from rawfuse.runtime.launcher import KernelNode

_CALLS_BEFORE_A_GRAPH = 2  # so that a shape or an address that comes only once builds none
_CALLS_BEFORE_A_HABIT = 32  # a single kernel saves 2 microseconds a call, and building takes about 100


class Replay:
    """Any fills must be of scratch."""

    def __init__(self, launches: Sequence[BoundKernel | BoundFill]) -> None:
        self._graphs = lru_cache(maxsize=ADDRESSES_KEPT)(lambda scratch, stream: _Graph(launches, stream))

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        return partial(self._graphs(bases[SCRATCH], stream).launch, bases)


class Habit:
    """A single kernel, which gets a graph for any addresses that recur. Moving one would cost more than it saves."""

    def __init__(self, kernel: BoundKernel) -> None:
        self._kernel = kernel

    def prepare(self, bases: Bases, stream: int) -> Callable[[], object]:
        call, calls = self._kernel.prepare(bases, stream), 0

        def launch() -> None:
            nonlocal call, calls
            calls += 1
            if calls == _CALLS_BEFORE_A_HABIT:
                graph = _Graph([self._kernel], stream)
                call = graph.queue if graph.try_to_build(bases) else call
            call()

        return launch


class _Graph:
    """For one stream and one place of the scratch. Where the input or the output moves, only their kernels change."""

    def __init__(self, launches: Sequence[BoundKernel | BoundFill], stream: int) -> None:
        self._driver, self._launches, self._stream = require("cuda.bindings.driver"), launches, stream
        self._lock, self._calls = threading.Lock(), 0
        self._executable: Any = None
        self.queue: Callable[[], object]  # once it is built
        self._bases: Bases | None = None
        self._handles: list[Any] = []  # of the nodes that move
        self._nodes: list[KernelNode] = []
        moving = [each for each in launches if isinstance(each, BoundKernel) and each.uses_ports]
        self._nodes_at = lru_cache(ADDRESSES_KEPT)(lambda bases: [_node(each, bases) for each in moving])

    def launch(self, bases: Bases) -> None:
        with self._lock:
            if bases != self._bases:
                if self._executable:
                    self._move(bases)
                elif not self._is_due() or not self.try_to_build(bases):
                    for launch in self._launches:
                        launch.prepare(bases, self._stream)()
                    return
            self.queue()

    def _move(self, bases: Bases) -> None:
        """Launches that are already queued keep their arguments."""
        self._bases = None
        for at, node in enumerate(self._nodes_at(bases)):
            if node.arguments != self._nodes[at].arguments:
                _checked(
                    self._driver.cuGraphExecKernelNodeSetParams(self._executable, self._handles[at], node.parameters)
                )
                self._nodes[at] = node
        self._bases = bases

    def _is_due(self) -> bool:
        self._calls += 1
        return self._calls == _CALLS_BEFORE_A_GRAPH + 1

    def try_to_build(self, bases: Bases) -> bool:
        with suppress(MemoryError):  # a graph only saves time, and part of the call may be queued already
            self._build(bases)
        return bool(self._executable)

    def _build(self, bases: Bases) -> None:
        driver, handles = self._driver, list[Any]()
        graph = _owned(_checked(driver.cuGraphCreate(0)), driver.cuGraphDestroy)
        for launch in self._launches:
            if isinstance(launch, BoundKernel):
                handles.append(self._add_kernel(graph.value, handles[-1:], launch, bases))
            else:
                handles.append(self._add_fill(graph.value, handles[-1:], launch, bases))
        self._handles = [handle for handle, launch in zip(handles, self._launches, strict=True) if launch.uses_ports]
        self._nodes = list(self._nodes_at(bases))
        executable = _owned(_checked(driver.cuGraphInstantiate(graph.value, 0)), driver.cuGraphExecDestroy, graph)
        self.queue = partial(driver_function("cuGraphLaunch"), executable, Handle(self._stream))
        self._executable, self._bases = executable.value, bases

    def _add_kernel(self, graph: Any, after: list[Any], launch: BoundKernel, bases: Bases) -> Any:
        driver, node = self._driver, _node(launch, bases)
        handle = _checked(driver.cuGraphAddKernelNode(graph, after, len(after), node.parameters))
        if node.cooperative:
            value = driver.CUkernelNodeAttrValue()
            value.cooperative = 1
            attribute = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            _checked(driver.cuGraphKernelNodeSetAttribute(handle, attribute, value))
        return handle

    def _add_fill(self, graph: Any, after: list[Any], launch: BoundFill, bases: Bases) -> Any:
        driver, parameters = self._driver, self._driver.CUDA_MEMSET_NODE_PARAMS()
        parameters.dst, parameters.value = launch.address(bases), launch.fill.byte
        parameters.elementSize, parameters.width, parameters.height = 1, launch.fill.nbytes, 1
        context = _checked(driver.cuCtxGetCurrent())
        return _checked(driver.cuGraphAddMemsetNode(graph, after, len(after), parameters, context))


def _owned(created: Any, destroy: Callable[[Any], object], needs: object = None) -> Handle:
    """It is destroyed with its handle. The driver keeps what is still queued."""
    weakref.finalize(handle := Handle(int(created), needs), destroy, created).atexit = False
    return handle


def _node(launch: BoundKernel, bases: Bases) -> KernelNode:
    return launch.launcher.node(launch.arguments(bases))


def _checked(returned: tuple[Any, ...]) -> Any:
    require_success(returned[0], "the CUDA graph of a call's launches")
    return returned[-1]
