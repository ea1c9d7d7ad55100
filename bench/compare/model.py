"""What a contender is asked to hold, and the batches that train it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .arithmetic import Ints

_ZIPF_EXPONENT = 1.05


@dataclass(frozen=True)
class Model:
    """Tables of one width whose rows are numbered through, or one dense tensor. All start at 0."""

    model: str  # Its name.
    rows: tuple[int, ...]  # By table. A dense tensor counts as one table of width 1.
    width: int = 16
    rule: str = "adagrad"
    learning_rate: float = 0.01
    storage: str = "float32"
    dense: bool = False
    filled: bool = True  # Whether the rows exist before the first step.


@dataclass(frozen=True)
class Batches:
    """How to draw a turn's row numbers: `count` batches, with `size` rows of each table in turn."""

    rows: tuple[int, ...]
    size: int
    count: int
    kind: Literal["uniform", "zipf", "ascending"] = "uniform"
    # Batch k has only rows equal to k modulo this. Clients that share no row can be replayed.
    lanes: int = 1

    def draw(self, random: np.random.Generator) -> Ints:
        firsts = np.cumsum([0, *self.rows[:-1]])
        shares = [self._draw_one(random, n) + at for n, at in zip(self.rows, firsts, strict=True)]
        return np.concatenate(shares, axis=1)

    def _draw_one(self, random: np.random.Generator, rows: int) -> Ints:
        shape = (self.count, self.size)
        if self.kind == "ascending":
            return np.arange(self.count * self.size, dtype=np.int64).reshape(shape)
        if self.kind == "zipf":
            # The inverse distribution function of a power law, cut off at the table's size.
            power = 1 - _ZIPF_EXPONENT
            ranks = (1 + random.random(shape) * ((rows + 1) ** power - 1)) ** (1 / power)
            # A prime factor scatters the popular rows, which would otherwise share cache lines.
            scattered: Ints = (ranks.astype(np.int64) - 1) * 2_147_483_647 % rows
            return scattered
        drawn: Ints = random.integers(rows // self.lanes, size=shape)
        drawn *= self.lanes
        drawn += np.arange(self.count)[:, None] % self.lanes
        return drawn
