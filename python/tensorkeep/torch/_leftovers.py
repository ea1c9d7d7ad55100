"""Stops an optimizer of torch's from stepping what the shards step."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tensorkeep._errors import StateError

_EXEMPT = "_steps_for_tensorkeep"


def exempt(optimizer: torch.optim.Optimizer) -> None:
    setattr(optimizer, _EXEMPT, True)


class Guard:
    """Holds until it is closed or dropped."""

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

    def protect(self, parameters: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._names.update({id(parameter): (name, parameter) for name, parameter in parameters})
