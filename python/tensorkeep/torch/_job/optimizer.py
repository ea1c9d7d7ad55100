"""The optimizer that torch sees. It turns a step into one push."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorkeep._errors import StateError
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._job.cursor import Cursor
from tensorkeep.torch._job.schedule import Schedule
from tensorkeep.torch._model.dense import DenseState
from tensorkeep.torch._model.optimizer_guard import (
    exempt,
    refuse_scaling,
    refuse_state_dict,
    state_dict_of,
)
from tensorkeep.torch._model.parameter_groups import Group


class Optimizer(torch.optim.Optimizer):
    """Made by `Job.optimizer`. Its state is on the shards, and in the job's checkpoints."""

    # So that a GradScaler hands over its scale, instead of unscaling all but the rows.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        cursor: Cursor,
        groups: Sequence[Group],
        dense: DenseState,
        schedule: Schedule,
        before_step: Callable[[], None],
    ) -> None:
        self._cursor = cursor
        self._groups = groups
        self._dense = dense
        self._schedule = schedule
        self._before_step = before_step
        # A scheduler that catches up would otherwise warn that it runs ahead of `step`.
        self._opt_called = True
        super().__init__([group.options for group in groups], defaults={})
        exempt(self)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        self._schedule.notice(sys._getframe(1))
        groups: list[dict[str, Any]] = self.__dict__["param_groups"]
        return groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self.__dict__["param_groups"] = groups

    # Torch's own add_param_group and zero_grad import its compiler, which would take about as long
    # as importing torch does, in every worker and every replacement.
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if len(self.param_groups) >= len(self._groups):
            raise StateError("groups are fixed once declared: give them all to job.optimizer")
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        for group in self._groups:
            for parameter in group.options["params"]:
                parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return state_dict_of(self)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        refuse_state_dict(self, state_dict)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes all gradients, buffers and learning rates as one update.

        A NaN or an infinity among them is an `InvalidArgumentError`, and changes nothing.
        """
        refuse_scaling(self)
        self._before_step()
        self._cursor.check_may_push()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._cursor.catch_up()
        update = Update()
        self._cursor.models.add_edits(update)
        for group in self._groups:
            group.check_unchanged()
            group.add_row_gradients(update)
        self._dense.contribute(update)
        self._cursor.push(update)
        return loss
