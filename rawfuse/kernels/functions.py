"""Writes a kernel's device functions: straight-line code that reads operands and applies formulas.

Sizes, strides and constants become fields of Args, so that new values need no new source. Nothing that a user
wrote, such as a layer's name, is written here.
"""

from collections.abc import Iterable, Iterator

from rawfuse.plan.addressing import Access, Frame, Lanes, Term
from rawfuse.plan.elements import Element
from rawfuse.plan.launches import Argument, Divisor, Function
from rawfuse.plan.memory import OnChip, Positions, Tensor
from rawfuse.plan.steps import Chain, Fork

_PLACE = "const Args& args, Index row, Column col"


class FunctionWriter:
    """Collects in `fields` the arguments that the functions it writes refer to."""

    def __init__(self) -> None:
        self.fields: dict[str, Argument] = {}
        self._offsets: dict[tuple[Term, ...], str] = {}
        self._lookups: dict[Access, str] = {}
        self._preloads: list[str] = []

    def write(self, name: str, function: Function) -> str:
        work = function.work
        if isinstance(work, Tensor) and function.locates:
            address = f"{self._field(name, work)} + Offset({self._offset(function.frame.access(work))})"
            return _define(f"DEV auto {name}({_PLACE})", [f"return {address};"])
        if isinstance(work, Tensor):
            read = self._read(name, work, function)
            return _define(f"template <int V> DEV Vec<V> {name}({_PLACE})", [f"return {read};"])
        self._preloads = []
        body = [*self._apply(work, function), "return v;"]
        head = f"template <int V, class T> DEV Vec<V, T> {name}(Vec<V, T> v, {_PLACE}"
        if function.preloaded is None:
            return _define(f"{head})", body)
        loaded = f"Preloaded<V, {len(self._preloads)}>"
        preload = ["return {{", *_indent(f"{read}," for read in self._preloads), "}};"]
        return "\n".join(
            [
                _define(f"template <int V> DEV {loaded} preload_{name}(const Args& args, Index col)", preload),
                _define(f"{head}, const {loaded}& preloaded)", body),
            ]
        )

    def _apply(self, chain: Chain, function: Function) -> Iterator[str]:
        for stage in chain:
            if isinstance(stage, Fork):
                first = ["Vec<V> input = v;", *self._apply(stage.first, function), "Vec<V> first = v;"]
                second = ["v = input;", *self._apply(stage.second, function)]
                join = f"v = each([](Real a, Real b) {{ return a {stage.operator} b; }}, first, v);"
                yield from ["{", *_indent([*first, *second, join]), "}"]
            else:
                parameters = "".join(f", auto {name}" for name, _ in stage.operands)
                reads = "".join(f",\n      {self._read(name, operand, function)}" for name, operand in stage.operands)
                yield f"v = each([](Real x{parameters}) -> Real {{ {stage.body} }}, v{reads});"

    def _read(self, name: str, operand: float | Tensor, function: Function) -> str:
        if not isinstance(operand, Tensor):
            return f"splat<1>({self._field(name, operand)})"
        access = function.frame.access(operand)
        if isinstance(place := operand.buffer, OnChip):
            start = f"on_chip<{place.pitch}>({self._field(name, place.offset)}, row)"
            return f"splat<V>(*{start})" if access.lanes is Lanes.same else f"vector_at<V>({start} + col)"
        base = "Positions{}" if isinstance(operand.buffer, Positions) else self._field(name, operand)
        read = f"read<Lanes::{access.lanes.name}, V>({base}, col, {self._lookup(access, function.frame)})"
        by_row = any(term.coordinate == "row" for term in access.terms)
        if len(self._preloads) >= (function.preloaded or 0) or by_row or operand.element is Element.int64:
            return read
        self._preloads.append(read)
        return f"preloaded.operands[{len(self._preloads) - 1}]"

    def _lookup(self, access: Access, frame: Frame) -> str:
        """The last arguments of the kernels' `read`."""
        if access not in self._lookups:
            innermost, clamp, detail = access.innermost, "", ""
            if access.lanes is Lanes.scattered and frame.overhang:
                clamp = f"col = least(col, {self._field('last', frame.view.cols - 1)}); "
            if access.lanes in (Lanes.strided, Lanes.stepped, Lanes.broken):
                detail = (
                    f", {innermost.stride if innermost.stride in (0, 1) else self._field('stride', innermost.stride)}"
                )
            if access.lanes in (Lanes.stepped, Lanes.broken) and innermost.modulus:
                run = self._field("run", Divisor(innermost.modulus))
                detail += f", {run}.value - {innermost.coordinate} % {run}"
            self._lookups[access] = f"[&](Index col) {{ {clamp}return {self._offset(access)}; }}{detail}"
        return self._lookups[access]

    def _offset(self, access: Access) -> str:
        # Operands with one layout share its fields, so that the compiler works out their offset once.
        if access.terms not in self._offsets:
            self._offsets[access.terms] = " + ".join(map(self._term, access.terms)) or "Index(0)"
        return self._offsets[access.terms]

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
    return "\n".join([f"{signature} {{", *_indent(body), "}"])


def _indent(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]
