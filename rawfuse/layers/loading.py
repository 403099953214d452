"""Matches a checkpoint's keys with a model's, and reads the parameters that are to replace the model's."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

from rawfuse.checkpoints import Checkpoint, FilePath, open_checkpoint
from rawfuse.layers.parameter import Parameter

Place: TypeAlias = tuple[Any, str]  # a layer and the name of its parameter; a shared layer's has several keys
Renames: TypeAlias = Mapping[str, str | None]


def successors(
    slots: Mapping[str, Place],
    state: Mapping[str, Any] | FilePath | Checkpoint,
    prefix: str,
    rename: Renames,
    model: str,
) -> dict[Place, Parameter]:
    """One for each slot, or a ValueError that lists all that is in the way. `model` is a name for that."""
    if isinstance(state, str | PathLike):
        with open_checkpoint(state) as checkpoint:
            return successors(slots, checkpoint, prefix, rename, model)
    if not isinstance(state, Mapping | Checkpoint):
        raise TypeError(f"load_state_dict wants a mapping from keys to arrays or a path, got {type(state).__name__}")
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a string, got {prefix!r}")
    if not isinstance(rename, Mapping) or not all(
        isinstance(old, str) and isinstance(new, str | None) for old, new in rename.items()
    ):
        raise TypeError(f"rename must map the state's names to the model's or to None, got {rename!r}")

    keys, read = (list(state), state.__getitem__) if isinstance(state, Mapping) else (state.keys, state.read)
    sources, problems = _sources(keys, slots, prefix, rename)
    found: dict[Place, Parameter] = {}
    for key, source in sources.items():
        (layer, name), label = slots[key], key if key == source else f"{key} (from {source})"
        try:
            new = layer.held[name].successor(_read(read, source), label, copy=isinstance(state, Mapping))
        except (TypeError, ValueError) as error:
            problems.append(str(error))
            continue
        if (earlier := found.setdefault(slots[key], new)) is not new and not _same(earlier, new):
            problems.append(f"{label} differs from an earlier key's value, but the model uses one layer for both")
    if problems:
        raise ValueError("\n  ".join([f"the state does not fit this {model}:", *problems]))
    return found


def _same(first: Parameter, second: Parameter) -> bool:
    return first.numpy().tobytes() == second.numpy().tobytes()


def _read(read: Callable[[str], Any], key: str) -> Any:
    try:
        return read(key)
    except (AttributeError, TypeError, ValueError) as error:  # an object array, or a dtype that NumPy lacks
        raise ValueError(f"{key} cannot be read: {error}") from error


def _sources(
    keys: Sequence[str], wanted: Mapping[str, Place], prefix: str, rename: Renames
) -> tuple[dict[str, str], list[str]]:
    """The state's key for each wanted one that it has, and the problems."""
    prefix += "." if prefix[-1:].isalnum() else ""  # so that fc1 is not the start of fc10
    rename = {old.removesuffix("."): new and new.removesuffix(".") for old, new in rename.items()}
    offered: dict[str, list[str]] = {}
    used = set()
    for key in keys:
        if str(key).startswith(prefix):
            parts = str(key).removeprefix(prefix).split(".")
            count = next((count for count in range(len(parts), 0, -1) if ".".join(parts[:count]) in rename), 0)
            used.add(old := ".".join(parts[:count]))
            if (new := rename[old] if count else "") is not None:
                offered.setdefault(".".join([new, *parts[count:]] if new else parts[count:]), []).append(key)

    sources = {key: offered[key][0] for key in wanted if key in offered}
    problems = [f"no key starts with {prefix!r}"] if prefix and not used else []
    problems += [f"rename has {old!r}, which is in no key" for old in rename if old not in used]
    given_slots = {wanted[key] for key in sources}
    problems += [f"{key} is missing" for key, slot in wanted.items() if slot not in given_slots]
    if wanted and not sources and len(starts := _prefixes(keys, wanted)) == 1:
        problems.insert(0, f"all its keys are there under prefix={starts.pop()!r}")
    for key, given in offered.items():
        if key not in sources:
            problems += [f"{each} is unexpected" + (f" as {key}" if key != str(each) else "") for each in given]
        elif len(given) > 1:
            problems.append(f"{key} is given more than once, by {' and '.join(given)}")
    return sources, problems


def _prefixes(keys: Sequence[str], wanted: Mapping[str, Place]) -> set[str]:
    """Those under which the state has all that is wanted, as "module." after DataParallel."""
    first, known = next(iter(wanted)), set(map(str, keys))
    starts = {key.removesuffix(first) for key in known if key.endswith(f".{first}")}
    return {start for start in starts if all(start + key in known for key in wanted)}
