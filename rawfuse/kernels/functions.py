"""Writes a kernel's device functions: straight-line code that reads operands and applies formulas.

Sizes, strides and constants become fields of Args, so that new values need no new source. Nothing that a user
wrote, such as a layer's name, is written here.
"""

from collections.abc import Iterable, Iterator

from rawfuse.plan.addressing import Term
from rawfuse.plan.launches import Argument, Divisor, Function
from rawfuse.plan.memory import Tensor
from rawfuse.plan.steps import Chain, Skip

_PLACE = "const Args& args, Index row, Index col"


class FunctionWriter:
    """Collects in `fields` the arguments that the functions it writes refer to."""

    def __init__(self) -> None:
        self.fields: dict[str, Argument] = {}
        self._offsets: dict[tuple[Term, ...], str] = {}
        self._preloads: list[str] = []

    def write(self, name: str, function: Function) -> str:
        if isinstance(function.work, Tensor):
            return _define(f"Vec<V> {name}({_PLACE})", [f"return {self._read(name, function.work, function)};"])
        self._preloads = []
        body = [*self._apply(function.work, function), "return v;"]
        if function.preloaded is None:
            return _define(f"Vec<V> {name}(Vec<V> v, {_PLACE})", body)
        loaded = f"Preloaded<V, {len(self._preloads)}>"
        preload = ["return {{", *_indent(f"{read}," for read in self._preloads), "}};"]
        return "\n".join(
            [
                _define(f"{loaded} preload_{name}(const Args& args, Index col)", preload),
                _define(f"Vec<V> {name}(Vec<V> v, {_PLACE}, const {loaded}& preloaded)", body),
            ]
        )

    def _apply(self, chain: Chain, function: Function) -> Iterator[str]:
        for stage in chain:
            if isinstance(stage, Skip):
                add = "v = each([](float x, float skip) { return x + skip; }, v, skip);"
                yield from ["{", *_indent(["Vec<V> skip = v;", *self._apply(stage.inner, function), add]), "}"]
            else:
                parameters = "".join(f", float {name}" for name, _ in stage.operands)
                reads = "".join(f",\n      {self._read(name, operand, function)}" for name, operand in stage.operands)
                yield f"v = each([](float x{parameters}) {{ {stage.body} }}, v{reads});"

    def _read(self, name: str, operand: float | Tensor, function: Function) -> str:
        base = self._field(name, operand)
        if not isinstance(operand, Tensor):
            return f"splat<V>({base})"
        access = function.view.access(operand, function.vector)
        # Operands with one layout share its fields, so that the compiler works out their offset once.
        if access.terms not in self._offsets:
            self._offsets[access.terms] = " + ".join(map(self._term, access.terms)) or "Index(0)"
        read = (
            f"read<Lanes::{access.lanes}, V>({base}, col, [&](Index col) {{ return {self._offsets[access.terms]}; }})"
        )
        if len(self._preloads) >= (function.preloaded or 0) or any(term.coordinate == "row" for term in access.terms):
            return read
        self._preloads.append(read)
        return f"preloaded.operands[{len(self._preloads) - 1}]"

    def _term(self, term: Term) -> str:
        text: str = term.coordinate
        if term.divisor != 1:
            text += f" / {self._field('divisor', Divisor(term.divisor))}"
        if term.modulus is not None:
            text += f" % {self._field('modulus', Divisor(term.modulus))}"
        if term.stride != 1:
            text += f" * {self._field('stride', term.stride)}"
        return text

    def _field(self, role: str, value: Argument) -> str:
        name = f"{role}_{len(self.fields)}"
        self.fields[name] = value
        return f"args.{name}"


def _define(signature: str, body: Iterable[str]) -> str:
    return "\n".join([f"template <int V> DEV {signature} {{", *_indent(body), "}"])


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
