"""Matches a checkpoint's keys with a model's, and reads the parameters that are to replace the model's."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any, TypeAlias

from rawfuse.checkpoints import FilePath, open_checkpoint
from rawfuse.layers.parameter import Parameter

Renames: TypeAlias = Mapping[str, str | None]


def successors(
    held: Mapping[str, Parameter], state: Mapping[str, Any] | FilePath, prefix: str, rename: Renames, model: str
) -> dict[str, Parameter]:
    """One for each of `held`, or a ValueError that lists all that is in the way. `model` is a name for that."""
    if not isinstance(prefix, str):
        raise TypeError(f"prefix must be a string, got {prefix!r}")
    if not isinstance(rename, Mapping) or not all(
        isinstance(a, str) and isinstance(b, str | None) for a, b in rename.items()
    ):
        raise TypeError(f"rename must map the state's names to the model's or to None, got {rename!r}")

    def matched(keys: Iterable[str], read: Callable[[str], Any], copy: bool) -> dict[str, Parameter]:
        sources, problems = _sources(list(keys), held, prefix, rename)
        found = {}
        for key, source in sources.items():
            name = key if key == source else f"{key} (from {source})"
            try:
                found[key] = held[key].successor(_read(read, source), name, copy)
            except (TypeError, ValueError) as error:
                problems.append(str(error))
        if problems:
            raise ValueError("\n  ".join([f"the state does not fit this {model}:", *problems]))
        return found

    if isinstance(state, Mapping):
        return matched(state, state.__getitem__, copy=True)
    if not isinstance(state, str | PathLike):
        raise TypeError(f"load_state_dict wants a mapping from keys to arrays or a path, got {type(state).__name__}")
    with open_checkpoint(state) as checkpoint:
        return matched(checkpoint.keys, checkpoint.read, copy=False)


def _read(read: Callable[[str], Any], key: str) -> Any:
    try:
        return read(key)
    except (AttributeError, TypeError, ValueError) as error:  # an object array, or a dtype that NumPy lacks
        raise ValueError(f"{key} cannot be read: {error}") from error


def _sources(keys: list[str], wanted: Iterable[str], prefix: str, rename: Renames) -> tuple[dict[str, str], list[str]]:
    """The state's key for each wanted one that it has, and the problems."""
    if prefix and any(str(key).startswith(f"{prefix}.") for key in keys):
        prefix += "."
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
    problems += [f"{key} is missing" for key in wanted if key not in offered]
    for key, given in offered.items():
        if key not in sources:
            problems += [f"{each} is unexpected" + (f" as {key}" if key != str(each) else "") for each in given]
        elif len(given) > 1:
            problems.append(f"{key} is given more than once, by {' and '.join(given)}")
    return sources, problems
