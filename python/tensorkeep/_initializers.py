"""What a table's row is before its first update: a function of the job's seed, table and id."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tensorkeep import _core


class Initializer(ABC):
    """The base of the initializers. They run on the shards, so the set is closed."""

    @abstractmethod
    def _spec(self) -> _core.InitializerSpec: ...


@dataclass(frozen=True)
class Zeros(Initializer):
    """Starts each weight at 0."""

    def _spec(self) -> _core.InitializerSpec:
        return _core.InitializerSpec.zeros()


@dataclass(frozen=True)
class Constant(Initializer):
    """Starts each weight at `value`."""

    value: float

    def _spec(self) -> _core.InitializerSpec:
        return _core.InitializerSpec.constant(self.value)


@dataclass(frozen=True)
class Uniform(Initializer):
    """Draws each weight uniformly between `low` and `high`."""

    low: float = 0.0
    high: float = 1.0

    def _spec(self) -> _core.InitializerSpec:
        return _core.InitializerSpec.uniform(self.low, self.high)


@dataclass(frozen=True)
class Normal(Initializer):
    """Draws each weight from a normal distribution."""

    mean: float = 0.0
    std: float = 1.0

    def _spec(self) -> _core.InitializerSpec:
        return _core.InitializerSpec.normal(self.mean, self.std)
