"""Keeps torch's learning rate schedulers in step with a job whose workers each see only some steps.

Many compute a rate from the one before, so only taking every step gives a latecomer the very bits
that the other workers have.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Protocol

from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tensorkeep._errors import StateError


class Loop(Protocol):
    """What a schedule needs to know of the script's loop over `job.batches`."""

    after_loop: bool

    def ends_step(self) -> bool | None:
        """Whether this is surely the worker's last minibatch of the step. None outside the loop."""

    def push_deferred(self) -> None: ...


@dataclass(eq=False)
class _Scheduler:
    scheduler: LRScheduler
    original: type[LRScheduler]
    position: int
    """The steps of the job that it has been moved for."""
    call_counts: set[int] = field(default_factory=set)
    """How often the script has called it in a minibatch. Empty until that has been seen."""
    calls: int = 0

    def move_to(self, step: int) -> None:
        if step <= self.position or not self.call_counts:
            return
        if len(self.call_counts) > 1:
            raise StateError(
                f"{self.original.__name__} is stepped in some minibatches and not in others, and "
                "this worker has not seen them all. Step it in each or between loops, or use "
                "tk.torch.prepare"
            )
        for _ in range((step - self.position) * min(self.call_counts)):
            self.original.step(self.scheduler)
        self.position = step


class Schedule:
    """One optimizer's schedulers.

    Under `follow` each moves once for each step, and the script's calls do nothing. With None the
    calls decide: one that comes in every minibatch is made once for each step, seen or not.
    """

    def __init__(self, step: int, loop: Loop, follow: bool | None) -> None:
        self._step = step
        self._loop = loop
        self._follow = follow
        self._new: list[LRScheduler] = []
        self._running: list[_Scheduler] = []

    def notice(self, frame: FrameType | None) -> None:
        """Takes up the scheduler, if any, whose constructor is reading the optimizer's groups.

        Torch tells an optimizer nothing of its schedulers, so the call stack has to.
        """
        for _ in range(2):  # ChainedScheduler reads them through a helper.
            if frame is None or self._follow is False:
                return
            if frame.f_code.co_name == "__init__":
                self._add(frame.f_locals.get("self"))
            frame = frame.f_back

    def advance(self, step: int, *, unseen: bool = True) -> None:
        """The steps since the last call may be `unseen`, or else they were this worker's own."""
        if self._new:
            new = [self._take_over(scheduler) for scheduler in _outermost(self._new)]
            self._running, self._new = new if self._follow else self._running + new, []
        if not unseen and not self._follow:
            for each in self._running:
                each.position += max(0, step - self._step)
        # Step by step, as several schedulers build on each other's rates.
        for reached in range(self._step + 1, step + 1) if self._running else ():
            for each in self._running:
                each.move_to(reached)
        self._step = max(self._step, step)

    def check_may_join_late(self, step: int) -> None:
        """In the script's own loop, nothing tells how often the missed steps called a scheduler."""
        if self._follow is None and self._new:
            raise StateError(
                f"the job is at step {step}, and a scheduler is at its start. Give job.optimizer "
                "follow_schedulers=True to move it once for each step, or False to leave it to you"
            )

    def is_undecided(self) -> bool:
        """Whether the rate depends on calls that the script may be about to make."""
        return any(each.position < self._step for each in self._running)

    def end_minibatch(self, *, ends_step: bool) -> None:
        for each in self._running if not self._follow else ():
            each.call_counts.add(each.calls)
            each.calls = 0
            each.move_to(self._step)
            each.position = self._step + 1 if ends_step else each.position

    def _add(self, candidate: object) -> None:
        if not isinstance(candidate, LRScheduler) or isinstance(candidate, ReduceLROnPlateau):
            return
        if candidate not in self._new:
            self._new.append(candidate)

    def _take_over(self, scheduler: LRScheduler) -> _Scheduler:
        """Intercepts a scheduler's `step` by a subclass, which leaves `state_dict()` as it was."""
        taken = _Scheduler(scheduler, type(scheduler), self._step, {1} if self._follow else set())

        def step(scheduler: LRScheduler, *args: Any, **kwargs: Any) -> None:
            if self._is_to_move(taken):
                taken.original.step(scheduler, *args, **kwargs)

        scheduler.__class__ = type(taken.original.__name__, (taken.original,), {"step": step})
        return taken

    def _is_to_move(self, called: _Scheduler) -> bool:
        ends_step = self._loop.ends_step()
        if self._follow:
            if self._loop.after_loop:
                warnings.warn(
                    f"under follow_schedulers, {called.original.__name__} moves with each of the "
                    "job's steps, not with each epoch. Give its lengths in steps.",
                    stacklevel=3,
                )
            return False
        if ends_step is None:
            if not called.call_counts:
                called.call_counts, called.position = {0}, self._step
            return True
        if not called.call_counts:
            called.call_counts = {1}
            called.move_to(self._step)
        if not self.is_undecided():
            self._loop.push_deferred()
        called.calls += 1
        return ends_step and not self.is_undecided()


def _outermost(schedulers: list[LRScheduler]) -> list[LRScheduler]:
    """The schedulers, without those that a SequentialLR or a ChainedScheduler steps."""
    inner = [child for scheduler in schedulers for child in getattr(scheduler, "_schedulers", ())]
    return [scheduler for scheduler in schedulers if scheduler not in inner]
