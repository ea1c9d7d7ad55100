"""Drives torch's learning rate schedulers by the job's step.

Many compute a rate from the one before, so only taking every step gives a latecomer the very bits
that the other workers have.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


class Schedule:
    """One optimizer's schedulers. `after_loop` says whether a loop of batches has just ended."""

    def __init__(self, step: int, after_loop: Callable[[], bool]) -> None:
        self._step = step
        self._after_loop = after_loop
        self._new: list[LRScheduler] = []
        self._running: list[LRScheduler] = []
        self._advancing = False

    def notice(self, frame: FrameType | None) -> None:
        """Takes up the scheduler, if any, whose constructor is reading the optimizer's groups.

        Torch tells an optimizer nothing of its schedulers, so the call stack has to.
        """
        for _ in range(2):  # ChainedScheduler reads them through a helper.
            if frame is None:
                return
            if frame.f_code.co_name == "__init__":
                self._add(frame.f_locals.get("self"))
            frame = frame.f_back

    def advance(self, step: int) -> None:
        if self._new:
            self._running, self._new = _outermost(self._new), []
            for scheduler in self._running:
                self._take_over(scheduler)
        self._advancing = True
        try:
            for _ in range(step - self._step if self._running else 0):
                for scheduler in self._running:
                    scheduler.step()
        finally:
            self._advancing = False
        self._step = max(self._step, step)

    def _add(self, candidate: object) -> None:
        if not isinstance(candidate, LRScheduler) or isinstance(candidate, ReduceLROnPlateau):
            return
        if candidate not in self._new:
            self._new.append(candidate)

    def _take_over(self, scheduler: LRScheduler) -> None:
        """Makes the script's own calls do nothing. A subclass leaves `state_dict()` as it was."""
        original = type(scheduler)

        def step(scheduler: LRScheduler, *args: Any, **kwargs: Any) -> None:
            if self._advancing:
                original.step(scheduler, *args, **kwargs)
            elif self._after_loop():
                warnings.warn(
                    f"{original.__name__} moves with each of the job's steps, not with each epoch. "
                    "Give its lengths in steps, or pass follow_schedulers=False to job.optimizer.",
                    stacklevel=2,
                )

        scheduler.__class__ = type(original.__name__, (original,), {"step": step})


def _outermost(schedulers: list[LRScheduler]) -> list[LRScheduler]:
    """Without those that a SequentialLR or a ChainedScheduler steps."""
    inner = [child for scheduler in schedulers for child in getattr(scheduler, "_schedulers", ())]
    return [scheduler for scheduler in schedulers if scheduler not in inner]
