"""Joins a planned kernel's constants, arguments and functions with its .cu file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from rawfuse.kernels.arguments import Arguments, Array
from rawfuse.kernels.functions import FunctionWriter
from rawfuse.plan.launches import Kernel, Part

_PRELUDE = ("basics.cuh", "storage.cuh", "memory.cuh", "maths.cuh", "random.cuh")  # what generated code may use
_INCLUDE = re.compile(r'#include "(.+)"')


@dataclass(frozen=True)
class Assembly:
    source: str
    arguments: Arguments


def assemble(kernel: Kernel) -> Assembly:
    """A kernel with parts has a header of its own name, with what they share."""
    wide_index, real = kernel.wide_index, kernel.element.real
    headers = (*_PRELUDE, f"{kernel.name}.cuh") if kernel.parts else _PRELUDE

    def generate(code: Kernel | Part, arrays: Mapping[str, Array]) -> tuple[str, Arguments]:
        writer = FunctionWriter()
        functions = [writer.write(name, function) for name, function in code.functions.items()]
        arguments = Arguments({**code.arguments, **writer.fields, **arrays}, wide_index, real)
        return "\n".join(['#line 1 "generated"', arguments.declaration, *functions]), arguments

    # Parts that differ only in their arguments share their code, so repeated layers cost no compiling.
    kinds: dict[str, list[Arguments]] = {}
    order = []
    for part in kernel.parts:
        generated, arguments = generate(part, {})
        lines = [*_defining(part.constants), generated, _with_includes(f"{part.name}.cuh", headers)]
        text = "\n".join([*lines, *(f"#undef {name}" for name in part.constants)])
        kinds.setdefault(text, []).append(arguments)
        order.append((list(kinds).index(text), len(kinds[text]) - 1))
    arrays = {f"parts_{kind}": Array(f"kind_{kind}::Args", each) for kind, each in enumerate(kinds.values())}
    if order:
        arrays["order"] = Array("Turn", [Arguments({"kind": kind, "at": at}, wide_index, real) for kind, at in order])

    generated, arguments = generate(kernel, arrays)
    constants: dict[str, int | str] = {"THREADS": kernel.threads, "WIDE_INDEX": wide_index, "REAL": real.cuda}
    lines = [
        *_defining({**constants, "COARSE": kernel.element is not real, **kernel.constants}),
        *(_with_includes(name, headers[:at]) for at, name in enumerate(headers)),
        *(f"namespace kind_{kind} {{\n{text}\n}}" for kind, text in enumerate(kinds)),
        generated,
        *([_visitor(len(kinds))] if kinds else []),
        _with_includes(f"{kernel.name}.cu", headers),
    ]
    return Assembly("\n".join(lines) + "\n", arguments)


def _defining(constants: Mapping[str, int | str]) -> list[str]:
    return [f"#define {name} {value if isinstance(value, str) else int(value)}" for name, value in constants.items()]


def _visitor(kinds: int) -> str:
    cases = (f"  if (turn.kind == {kind}) return use(args.parts_{kind}[turn.at]);" for kind in range(kinds))
    return "\n".join(["template <class Use> DEV void with_part(const Args& args, Turn turn, Use use) {", *cases, "}"])


@cache
def _with_includes(name: str, earlier: tuple[str, ...]) -> str:
    """A file with each header pasted in once, because CuPy's disk cache would not notice a changed header."""
    seen = set()

    def paste(name: str) -> list[str]:
        seen.add(name)
        lines = [f'#line 1 "{name}"']
        for number, line in enumerate(files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines(), 1):
            if include := _INCLUDE.fullmatch(line):
                lines += [*([] if include[1] in seen else paste(include[1])), f'#line {number + 1} "{name}"']
            else:
                lines.append(line)
        return lines

    for each in earlier:
        paste(each)
    return "\n".join(paste(name))
