"""What every layer has: settings, parameters, a mode, a reference, and the call."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rawfuse.checkpoints import Checkpoint, FilePath
from rawfuse.layers.arguments import allows_tf32
from rawfuse.layers.arrays import Dtype, Floats, Shape, as_array, is_cupys, is_floating, on_device, on_host
from rawfuse.layers.limits import require_rank
from rawfuse.layers.loading import Renames, successors
from rawfuse.layers.parameter import Changes, Parameter, Statistic

_signature = cache(inspect.signature)


class ShapeError(ValueError):
    """A layer cannot take its input's shape. Containers add the layer's key on the way out."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(f"layer {path}: {message}" if path else message)
        self.message, self.path = message, path


class Slot:
    """Declares a parameter: reading gives a read-only NumPy array, and assigning stores a copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, layer: Layer | None, owner: type | None = None) -> Any:
        if layer is None:
            return self
        return layer.held[self.name].numpy() if self.name in layer.held else None

    def __set__(self, layer: Layer, value: Any) -> None:
        if self.name not in layer.held:
            raise AttributeError(f"{layer!r} was built without {self.name}")
        layer.hold(self.name, layer.held[self.name].successor(value, f"{self.name} of {layer!r}"))


class Layer(ABC):
    """A function of one array. Settings are fixed when it is built; parameters and the mode can change."""

    settings: dict[str, Any]
    _layer_count, _nesting = 1, 0  # see limits.py

    def __init_subclass__(cls) -> None:
        inherited = any(hasattr(base, "forward") for base in cls.__bases__)
        if "forward" in vars(cls) and "evaluate" not in vars(cls) and not inherited:
            raise TypeError(f"nothing would call {cls.__name__}.forward; combine layers with containers and Pointwise")

    def __init__(self) -> None:
        self._set_up()

    def _set_up(self, **settings: Any) -> None:
        """Each `__init__` starts with this. Settings become read-only attributes."""
        vars(self).update(settings, settings=settings)
        self.held: dict[str, Parameter] = {}
        self._children: dict[str, Layer] = {}
        self.training = True
        self.revision = 0  # counts assignments, so that the runtime sees when its copies are stale

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.settings and not isinstance(getattr(type(self), name, None), Slot):
            raise AttributeError(f"{name} of {self!r} is fixed; build a new layer to change it")
        super().__setattr__(name, value)
        Changes.note()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), held=copy.deepcopy(self.held))  # only running statistics are really copied
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    def _arguments(self) -> Iterator[str]:
        """The arguments that would build this layer, less those at their default."""
        for name, declared in _signature(type(self)).parameters.items():
            value = self.settings.get(name, declared.default)
            if value != declared.default:
                yield repr(value) if declared.default is declared.empty else f"{name}={value!r}"

    # What a subclass defines.

    @abstractmethod
    def output_shape(self, shape: Shape) -> Shape:
        """The result's shape. Raises ShapeError if the layer cannot take `shape`."""

    @abstractmethod
    def evaluate(self, x: Floats, dtype: Dtype) -> Floats:
        """The layer in float64 NumPy, on an input of a valid shape, in a call of `dtype`. Updates running state."""

    @abstractmethod
    def narrow(self, shape: Shape, axis: int, indices: NDArray[np.intp]) -> tuple[Layer, int] | None:
        """The layer that takes only the slices `indices` of `axis`, and the axis of its result that holds them.

        None if the slices affect each other. Axes are negative here, so that broadcasting leaves them in place.
        """

    @property
    def gives_indices(self) -> bool:
        """Whether the result is int64, which no layer takes."""
        return False

    # Running.

    def __call__(self, x: Any, *, out: Any = None, precision: str = "float32") -> Any:
        """Runs the kernels on a CuPy array, on the current stream, or the reference on a NumPy array.

        Any DLPack or __cuda_array_interface__ array counts as one of those, by where it is.
        With `precision="tf32"`, float32 products may round their operands to 11 bits.
        """
        tf32 = precision != "float32" and allows_tf32(precision)
        if is_cupys(x.__class__):
            return _run_on_device()(self, x, out, tf32)
        with as_array(x) as array:
            return _run_on_device()(self, array, out, tf32) if on_device(array) else self._run_on_host(array, out)

    def _run_on_host(self, x: Any, out: Any) -> Any:
        shape = self.output_shape(self.require_floats(x))
        if out is None:
            out = np.empty_like(x, self.output_dtype(x.dtype), shape=shape, subok=False)
        self.require_out(out, x, shape)
        with np.errstate(all="ignore"), self._undoing_on_failure():
            out[...] = self.evaluate(np.array(x, np.float64), x.dtype)
        return out

    @contextmanager
    def _undoing_on_failure(self) -> Iterator[None]:
        """On the host, a layer may run out of memory after an earlier one has moved its running statistics."""
        before = self._statistics()
        try:
            yield
        except BaseException:
            for layer, name, held in before:
                if layer.held[name] is not held:
                    layer.hold(name, held)
            raise

    def _statistics(self) -> list[tuple[Layer, str, Statistic]]:
        everything = ((layer, name, held) for _, layer in self.walk() for name, held in layer.held.items())
        return [(layer, name, held) for layer, name, held in everything if isinstance(held, Statistic)]

    def reference(self, x: Any) -> Floats:
        """The unfused result in float64 NumPy, or int64 for indices. Changes no state."""
        with as_array(x) as array, np.errstate(all="ignore"):
            self.output_shape(self.require_floats(array))
            values = np.array(array.get() if on_device(array) else array, np.float64)
            model = copy.deepcopy(self) if self._statistics() else self
            return np.asarray(model.evaluate(values, array.dtype))

    def explain(self, x: Any, *, arch: str | None = None, source: bool = False, precision: str = "float32") -> str:
        """Which layers share which kernel for an array or a shape, and why each chain was cut.

        `arch`, such as "sm_90a", plans for that architecture with no GPU. `source` adds the CUDA source.
        """
        from rawfuse.runtime.explain import explain

        with as_array(x) as array:
            return explain(self, array, arch, source, allows_tf32(precision))

    def output_dtype(self, dtype: Dtype) -> Dtype:
        return np.dtype(np.int64) if self.gives_indices else dtype

    def require_floats(self, x: Any) -> Shape:
        """The shape of `x`, if it is an array that the reference can take."""
        if not (on_host(x) or on_device(x)):
            raise TypeError(f"{type(self).__name__} wants a CuPy, NumPy or DLPack array, got {type(x).__name__}")
        if not is_floating(x.dtype):
            raise TypeError(f"{type(self).__name__} wants a floating-point array, got {x.dtype}")
        require_rank(f"the input of {type(self).__name__}", x.ndim)
        return tuple(x.shape)

    def require_out(self, out: Any, x: Any, shape: Shape) -> None:
        """Raises unless `out` can hold the result, of `shape`, for the input `x`."""
        name = f"out of {type(self).__name__}"
        if not (on_device(out) if on_device(x) else on_host(out)):
            library = "CuPy" if on_device(x) else "NumPy"
            raise TypeError(f"{name} wants a {library} array for this input, got {type(out).__name__}")
        if out.dtype != self.output_dtype(x.dtype):
            raise TypeError(f"{name} wants {self.output_dtype(x.dtype)}, got {out.dtype}")
        if out.shape != shape:
            raise ValueError(f"{name} wants shape {shape}, got {out.shape}")
        if on_host(out) and not out.flags.writeable:
            raise ValueError(f"{name} wants a writeable array, got a read-only one")
        if (
            0 in out.strides
            and out.size
            and any(n > 1 and not step for n, step in zip(shape, out.strides, strict=True))
        ):
            raise ValueError(f"{name} wants a place for each value, got a broadcast array")
        if out.device != x.device:
            raise ValueError(f"{name} wants an array on {x.device}, got one on {out.device}")

    # State.

    @property
    def children(self) -> Mapping[str, Layer]:
        """The layers directly inside this one, by key. Read-only."""
        return MappingProxyType(self._children)

    def walk(self, path: str = "") -> Iterator[tuple[str, Layer]]:
        """This layer and all those inside it, each with its key."""
        yield path, self
        for key, child in self.children.items():
            yield from child.walk(join(path, key))

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise TypeError(f"train wants True or False, got {mode!r}")
        with Changes.lock:
            for _, layer in self.walk():
                layer.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def hold(self, name: str, parameter: Parameter) -> None:
        self.held[name] = parameter
        self.revision += 1

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Every parameter and running statistic as a read-only NumPy array, under PyTorch's key."""
        return {key: layer.held[name].numpy() for key, (layer, name) in self._slots().items()}

    def load_state_dict(
        self, state: Mapping[str, Any] | FilePath | Checkpoint, *, prefix: str = "", rename: Renames | None = None
    ) -> None:
        """Copies in a mapping, or a .safetensors or .npz file. Unless all keys and shapes fit, nothing changes.

        Only keys that start with `prefix` count, and they lose it. `rename` then maps keys, or the modules that they
        start with, to the model's, as in {"fc1": "0.2"}. Those mapped to None are left out.
        """
        slots = self._slots()
        found = successors(slots, state, prefix, rename or {}, type(self).__name__)
        with Changes.lock:
            for (layer, name), parameter in found.items():
                layer.hold(name, parameter)

    def _slots(self) -> dict[str, tuple[Layer, str]]:
        """What a checkpoint holds: everything but what has a private name."""
        held = ((path, layer, name) for path, layer in self.walk() for name in layer.held)
        return {join(path, name): (layer, name) for path, layer, name in held if not name.startswith("_")}

    def with_slices(self, axis: int, indices: NDArray[np.intp], **settings: Any) -> Self:
        """A copy with other settings, whose parameters keep only `indices` of `axis`. For `narrow`."""
        narrowed = copy.copy(self)
        vars(narrowed).update(settings, settings=self.settings | settings)
        for name, held in self.held.items():
            if held.shape:
                narrowed.hold(name, held.with_values(held.numpy().take(indices, axis)))
        return narrowed


@cache  # an import statement would be a tenth of a warm call
def _run_on_device() -> Callable[..., Any]:
    from rawfuse.runtime.call import run

    return run


def join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
