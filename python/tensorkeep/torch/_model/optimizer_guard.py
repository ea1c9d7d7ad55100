"""What an optimizer may not do once the shards step its parameters and hold its state."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._tables.gradient import NO_SCALING

_EXEMPT = "_steps_for_tensorkeep"
_guards: weakref.WeakSet[Guard] = weakref.WeakSet()


def state_dict_of(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """A state dict to save beside a model. Torch fails to load it, rather than start afresh."""
    return {**torch.optim.Optimizer.state_dict(optimizer), "state": "in the job's checkpoints"}


def refuse_state_dict(optimizer: torch.optim.Optimizer, state_dict: object) -> None:
    raise StateError(
        "the optimizer's state is on the shards: to restore it, resume the job or give --continue"
    )


def refuse_scaling(optimizer: torch.optim.Optimizer) -> None:
    if hasattr(optimizer, "found_inf"):
        raise InvalidArgumentError(NO_SCALING)


def exempt(optimizer: torch.optim.Optimizer) -> None:
    setattr(optimizer, _EXEMPT, True)


def is_in_a_job(parameter: torch.Tensor) -> bool:
    """Whether a job that is still open steps it."""
    return any(guard.close.alive and id(parameter) in guard._names for guard in list(_guards))


class Guard:
    """Makes a plain optimizer raise if it steps a protected parameter, until closed or dropped."""

    def __init__(self) -> None:
        names: dict[int, tuple[str, torch.Tensor]] = {}

        def check(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            if hasattr(optimizer, _EXEMPT):
                return
            for group in optimizer.param_groups:
                for name in (names[id(p)][0] for p in group["params"] if id(p) in names):
                    raise StateError(
                        f"this {type(optimizer).__name__} would step {name!r} on this worker "
                        "alone. Pass it to tk.torch.prepare, or use job.optimizer's"
                    )

        self._names = names
        self.close = weakref.finalize(self, register_optimizer_step_pre_hook(check).remove)
        _guards.add(self)

    def protect(self, parameters: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._names.update({id(parameter): (name, parameter) for name, parameter in parameters})
