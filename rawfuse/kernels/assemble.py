"""Joins a planned kernel's constants, arguments and functions with its .cu file."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from rawfuse.kernels.arguments import Arguments, lay_out
from rawfuse.kernels.functions import FunctionWriter
from rawfuse.plan.launches import Kernel

_PRELUDE = ("basics.cuh", "storage.cuh", "memory.cuh", "maths.cuh", "random.cuh")  # what generated code may use
_INCLUDE = re.compile(r'#include "(.+)"')


@dataclass(frozen=True)
class Assembly:
    source: str
    arguments: Arguments


def assemble(kernel: Kernel) -> Assembly:
    writer = FunctionWriter()
    functions = [writer.write(name, function) for name, function in kernel.functions.items()]
    arguments = lay_out({**kernel.arguments, **writer.fields}, kernel.wide_index, kernel.element.real)
    constants = {
        "THREADS": kernel.threads,
        "WIDE_INDEX": kernel.wide_index,
        "REAL": kernel.element.real.cuda,
        "COARSE": kernel.element is not kernel.element.real,
        **kernel.constants,
    }
    parts = [
        *(f"#define {name} {value if isinstance(value, str) else int(value)}" for name, value in constants.items()),
        *map(_with_includes, _PRELUDE),
        '#line 1 "generated"',
        arguments.declaration,
        *functions,
        _with_includes(f"{kernel.name}.cu"),
    ]
    return Assembly("\n".join(parts) + "\n", arguments)


@cache
def _with_includes(name: str) -> str:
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

    return "\n".join(paste(name))
