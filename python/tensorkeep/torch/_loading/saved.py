"""One saved version of a job's tensors, wherever it is read from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from tensorkeep._arrays import Floats, Ids
from tensorkeep._errors import NotFoundError
from tensorkeep._model import Rows


@dataclass(frozen=True)
class Spec:
    is_table: bool
    shape: tuple[int, ...]
    """A table's is that of one row."""


class Saved(ABC):
    """Each read is of exactly this version, or raises. Thread-safe."""

    is_local: ClassVar[bool] = True
    """A read costs no more by itself than as one of several."""

    def __init__(self, origin: str, version: int, specs: Mapping[str, Spec]) -> None:
        self.origin, self.version, self.specs = origin, version, specs
        self.samples: dict[str, Floats] = {}
        """A few small dense tensors. They tell this version from another of the same number, as a
        rollback makes, or a new job in the same directory."""

    def __str__(self) -> str:
        return f"version {self.version} of {self.origin}"

    @abstractmethod
    def dense(self, names: Sequence[str]) -> list[Floats]: ...

    @abstractmethod
    def rows(self, lookups: Sequence[tuple[str, Ids]]) -> list[Floats]:
        """The rows of each table's flat ids."""

    @abstractmethod
    def count_rows(self, table: str) -> int: ...

    @abstractmethod
    def scan(self, table: str) -> Iterator[Rows]: ...

    def has(self, name: str) -> bool:
        """Whether it has that dense tensor."""
        return name in self.specs

    def is_same_as(self, other: Saved) -> bool:
        if other.version != self.version or not other.specs.keys() >= self.samples.keys():
            return False
        return self._are_samples(other.dense(list(self.samples)))

    def _are_samples(self, found: Sequence[Floats]) -> bool:
        return all(map(np.array_equal, found, self.samples.values()))

    def _replaced(self) -> NotFoundError:
        return NotFoundError(f"{self} has been replaced by another of that number; load it again")


class Source(Protocol):
    period: float
    """The seconds between two looks for a new version."""
    survives_fork: bool

    def open(self) -> Saved:
        """The version that was asked for, which a tag or None makes a moving one."""
