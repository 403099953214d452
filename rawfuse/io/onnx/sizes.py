"""Sizes that may differ from call to call, such as the batch's. Each stands in shapes as a prime that no other has."""

import math
import re
from collections.abc import Iterable
from itertools import count

from rawfuse.layers.arrays import Shape

_FIRST_PRIME = 4099  # large enough to be rare, and small enough that the product of a few fits 64 bits


class Sizes:
    def __init__(self, known: Iterable[int]) -> None:
        taken = {size for size in known if size}
        primes = (n for n in count(_FIRST_PRIME) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
        self._unused = (prime for prime in primes if all(size % prime for size in taken))
        self._names: dict[int, str] = {}
        self._batch, self._exported_batch = 0, 0

    def new(self, name: str) -> int:
        self.note(size := next(self._unused), name)
        return size

    def new_batch(self, exported: int) -> int:
        """`exported` is the size that the graph declares, or 0."""
        self._batch, self._exported_batch = self.new("batch"), exported
        return self._batch

    def note(self, size: int, name: str) -> None:
        self._names[size] = name

    def varies(self, size: int) -> bool:
        return size != 0 and any(size % each == 0 for each in self._names)

    def in_words(self, text: str) -> str:
        def named(digits: re.Match[str]) -> str:
            number, names = int(digits[0]), list[str]()
            for size, name in self._names.items():
                if number and number % size == 0:
                    number, names = number // size, [*names, name]
            return " * ".join([str(number)] * (number != 1 or not names) + names)

        return re.sub(r"\b\d{4,}\b", named, text)

    def reshaped(self, shape: Shape, target: Shape) -> Shape:
        """`target` may have one -1, and the batch size of the export where it means any."""
        batch, total = self._batch, math.prod(shape)
        if not batch or not total or total % batch or any(size and size % batch == 0 for size in target):
            return _resolved(total, target)
        exported = self._exported_batch or (0 if -1 in target else math.prod(target) // (total // batch))
        if not exported:
            return _resolved(total, target)
        result = list(_resolved(total // batch * exported, target)) or [1]
        outside = math.prod(shape[: next(axis for axis, size in enumerate(shape) if size % batch == 0)])
        for axis, size in enumerate(result):
            before = math.prod(result[:axis])
            if outside % before == 0 and before * size % (outside * exported) == 0:
                result[axis] = size // exported * batch
                return tuple(result)
        raise ValueError("it splits the batch")


def _resolved(total: int, target: Shape) -> Shape:
    rest = -math.prod(target)
    result = tuple(total // rest if size == -1 and rest > 0 else size for size in target)
    if math.prod(result) != total or min(result, default=0) < 0:
        raise ValueError(f"its shape {target} does not fit its input")
    return result
