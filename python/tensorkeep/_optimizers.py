"""The update rules, with PyTorch's argument names and defaults. All but `lr` go by keyword."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

from tensorkeep import _core
from tensorkeep._errors import InvalidArgumentError


@dataclass(frozen=True)
class Optimizer(ABC):
    """The base of the update rules. They run on the shards, so the set is closed."""

    lr: float

    def __post_init__(self) -> None:
        try:
            spec = self._spec()
        except TypeError as error:
            raise InvalidArgumentError(f"{self} has a setting of the wrong type") from error
        spec.validate()

    @abstractmethod
    def _spec(self) -> _core.OptimizerSpec: ...

    def _rule(self, kind: str, **settings: float) -> _core.OptimizerSpec:
        spec = _core.OptimizerSpec(kind)
        for name, value in {"learning_rate": self.lr, **settings}.items():
            setattr(spec, name, value)
        return spec


@dataclass(frozen=True)
class SGD(Optimizer):
    """The rule of `torch.optim.SGD`."""

    lr: float = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    dampening: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0

    def _spec(self) -> _core.OptimizerSpec:
        if not self.momentum and not self.nesterov:
            return self._rule("sgd", weight_decay=self.weight_decay)
        return self._rule(
            "nesterov" if self.nesterov else "momentum",
            momentum=self.momentum,
            dampening=self.dampening,
            weight_decay=self.weight_decay,
        )


@dataclass(frozen=True)
class _AdagradSettings(Optimizer):
    lr: float = 1e-2
    _: KW_ONLY
    lr_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10
    weight_decay: float = 0.0

    def _adagrad(self, kind: str) -> _core.OptimizerSpec:
        return self._rule(
            kind,
            learning_rate_decay=self.lr_decay,
            initial_accumulator=self.initial_accumulator_value,
            epsilon=self.eps,
            weight_decay=self.weight_decay,
        )


@dataclass(frozen=True)
class Adagrad(_AdagradSettings):
    """The rule of `torch.optim.Adagrad`."""

    def _spec(self) -> _core.OptimizerSpec:
        return self._adagrad("adagrad")


@dataclass(frozen=True)
class RowwiseAdagrad(_AdagradSettings):
    """Adagrad with one accumulator for each row."""

    def _spec(self) -> _core.OptimizerSpec:
        return self._adagrad("rowwise-adagrad")


@dataclass(frozen=True)
class RMSprop(Optimizer):
    """The rule of `torch.optim.RMSprop`."""

    lr: float = 1e-2
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    centered: bool = False
    weight_decay: float = 0.0

    def _spec(self) -> _core.OptimizerSpec:
        return self._rule(
            "rmsprop",
            alpha=self.alpha,
            epsilon=self.eps,
            momentum=self.momentum,
            centered=bool(self.centered),
            weight_decay=self.weight_decay,
        )


@dataclass(frozen=True)
class _AdamSettings(Optimizer):
    lr: float = 1e-3
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def _adam(self, kind: str) -> _core.OptimizerSpec:
        if len(self.betas) != 2:
            raise InvalidArgumentError(f"betas must be two numbers, not {self.betas!r}")
        beta1, beta2 = self.betas
        return self._rule(
            kind, beta1=beta1, beta2=beta2, epsilon=self.eps, weight_decay=self.weight_decay
        )


@dataclass(frozen=True)
class Adam(_AdamSettings):
    """The rule of `torch.optim.Adam`."""

    _: KW_ONLY
    amsgrad: bool = False

    def _spec(self) -> _core.OptimizerSpec:
        return self._adam("amsgrad" if self.amsgrad else "adam")


@dataclass(frozen=True)
class AdamW(_AdamSettings):
    """The rule of `torch.optim.AdamW`."""

    _: KW_ONLY
    weight_decay: float = 1e-2

    def _spec(self) -> _core.OptimizerSpec:
        return self._adam("adamw")


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """FTRL-Proximal. `lr` is its alpha."""

    lr: float = 0.1
    _: KW_ONLY
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    initial_accumulator_value: float = 0.0
    weight_decay: float = 0.0

    def _spec(self) -> _core.OptimizerSpec:
        return self._rule(
            "ftrl",
            beta=self.beta,
            l1=self.l1,
            l2=self.l2,
            initial_accumulator=self.initial_accumulator_value,
            weight_decay=self.weight_decay,
        )
