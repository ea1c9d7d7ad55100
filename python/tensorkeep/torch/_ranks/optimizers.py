"""Torch's optimizers as the shards' update rules."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import optim

from tensorkeep import _optimizers as rules
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._model.optimizer_guard import (
    exempt,
    refuse_scaling,
    refuse_state_dict,
    state_dict_of,
)

_RULES: dict[type[optim.Optimizer], type[rules.Optimizer]] = {
    optim.SGD: rules.SGD,
    optim.Adagrad: rules.Adagrad,
    optim.RMSprop: rules.RMSprop,
    optim.Adam: rules.Adam,
    optim.AdamW: rules.AdamW,
    optim.SparseAdam: rules.Adam,
}
# Options that choose how torch computes a step, and not its result.
_IMMATERIAL = ("foreach", "fused", "capturable")


def settings_of(optimizer: optim.Optimizer, group: Mapping[str, Any]) -> dict[str, Any]:
    return {name: group[name] for name in optimizer.defaults if name not in _IMMATERIAL}


def rule_of(optimizer: optim.Optimizer, group: Mapping[str, Any]) -> rules.Optimizer:
    name = type(optimizer).__name__
    kind = _RULES.get(type(optimizer))
    if kind is None:
        known = ", ".join(known.__name__ for known in _RULES)
        raise InvalidArgumentError(f"the shards have no {name}; of torch.optim they have {known}")
    settings = settings_of(optimizer, group)
    if settings.pop("decoupled_weight_decay", False):
        kind = rules.AdamW
    fields = {field.name for field in dataclasses.fields(kind)}
    for setting in settings.keys() - fields:
        if value := settings.pop(setting):
            raise InvalidArgumentError(f"the shards have no {name} with {setting}={value!r}")
    if "betas" in settings:
        settings["betas"] = tuple(map(float, settings["betas"]))
    return kind(**{**settings, "lr": float(settings["lr"])})


def why_all_rows_move(optimizer: optim.Optimizer, group: Mapping[str, Any]) -> str | None:
    """None if stepping only the rows that were read is what torch does."""
    name = type(optimizer).__name__
    if isinstance(optimizer, optim.SparseAdam):
        return None
    if not isinstance(optimizer, optim.SGD | optim.Adagrad):
        return f"{name} moves every row at every step"
    for setting in ("momentum", "weight_decay"):
        if group.get(setting):
            return f"{name} with {setting} moves every row at every step"
    return None


def check(optimizer: optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        rule_of(optimizer, group)
    if any(float(state.get("step", 1)) > 0 for state in optimizer.state.values() if state):
        raise InvalidArgumentError(
            f"this {type(optimizer).__name__} has taken steps, and the shards cannot load its "
            "state. Prepare a new one; a job keeps its own state when it resumes or continues"
        )


def is_prepared(optimizer: optim.Optimizer) -> bool:
    return "load_state_dict" in vars(optimizer)


def redirect(optimizer: optim.Optimizer, push: Callable[[], None]) -> None:
    """Has `step` call `push`. The optimizer changes in place, as schedulers hold it."""

    def step(self: Any, closure: Callable[[], Any] | None = None) -> Any:
        refuse_scaling(self)
        self._opt_called = True  # Schedulers look for this attribute.
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        push()
        return loss

    def add_param_group(self: optim.Optimizer, param_group: object) -> None:
        raise StateError("groups are fixed once prepared: give them all now, and freeze some")

    hooked: Any = optim.Optimizer.profile_hook_step(step)
    hooked._wrapped_by_lr_sched = True
    for name, method in {
        "step": hooked,
        "add_param_group": add_param_group,
        "state_dict": state_dict_of,
        "load_state_dict": refuse_state_dict,
    }.items():
        setattr(optimizer, name, types.MethodType(method, optimizer))
    vars(optimizer)["_step_supports_amp_scaling"] = True
    optimizer.state.clear()
    exempt(optimizer)
