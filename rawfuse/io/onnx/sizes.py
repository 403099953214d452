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
        self._batch, self._exported_batch, self.one_by_one = 0, 0, False

    def new(self, name: str) -> int:
        self._names[size := next(self._unused)] = name
        return size

    def new_batch(self, exported: int, one_by_one: bool) -> int:
        """`exported` is the size that the graph declares, or 0. If it is 1, samples can be taken `one_by_one`."""
        self.one_by_one = one_by_one
        self._batch, self._exported_batch = self.new("batch"), exported
        return self._batch

    def is_batch(self, size: int) -> bool:
        return size == self._batch != 0

    def stands_for(self, size: int, number: int) -> bool:
        """Whether `number` is how the graph has that size baked in."""
        return self.is_batch(size) and number == self._exported_batch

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

    def reshaped(self, shape: Shape, target: Shape) -> tuple[Shape, bool]:
        """With whether it hides the batch. `target` may have one -1, and the exported batch size to mean any."""
        batch, total = self._batch, math.prod(shape)
        if not batch or not total or total % batch or any(size and size % batch == 0 for size in target):
            return _resolved(total, target), False
        exported = self._exported_batch or (0 if -1 in target else math.prod(target) // (total // batch))
        if not exported:
            return _resolved(total, target), False
        result = list(_resolved(total // batch * exported, target))
        outside = math.prod(shape[: next(axis for axis, size in enumerate(shape) if size % batch == 0)])
        if self.one_by_one and outside == 1 and result[:1] != [1]:
            return (batch, *result), True
        for axis, size in enumerate(result):
            before = math.prod(result[:axis])
            if outside % before == 0 and before * size % (outside * exported) == 0:
                result[axis] = size // exported * batch
                return tuple(result), False
        raise ValueError("it splits the batch")


def _resolved(total: int, target: Shape) -> Shape:
    rest = -math.prod(target)
    result = tuple(total // rest if size == -1 and rest > 0 else size for size in target)
    if math.prod(result) != total or min(result, default=0) < 0:
        raise ValueError(f"its shape {target} does not fit its input")
    return result
