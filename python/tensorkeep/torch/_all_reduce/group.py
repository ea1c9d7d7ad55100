"""A training stage whose workers step together, by all-reduce.

To the master the group is one worker: rank 0 leases a whole step, and tells the others. Each member
pushes the rows' gradients of its share of the step's slots. The step has one more slot, which rank
0 pushes once the dense gradients are summed, so the shards apply no step that the group has not.
If a member dies first, the next generation computes the step again from the same version, and the
shards ignore the slots that they have.
"""

from __future__ import annotations

import enum
import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy.typing as npt
import torch

from tensorkeep import _core
from tensorkeep._errors import UnavailableError
from tensorkeep._ids import Slot
from tensorkeep._order import Order
from tensorkeep._stages import Minibatch, Stage
from tensorkeep._worker import Worker
from tensorkeep.torch._all_reduce.collectives import Backend, Collectives, GroupFailedError
from tensorkeep.torch._all_reduce.replica import DenseOnWorkers
from tensorkeep.torch._common.update import Update

_MOST_FAILURES_IN_A_ROW = 10


@dataclass(frozen=True)
class AllReduce:
    dense: DenseOnWorkers
    backend: Backend
    timeout: float


class _Call(enum.IntEnum):
    """What rank 0 tells the group to do next."""

    STEP = 0
    WAIT = 1
    REGROUP = 2
    END = 3


@dataclass(frozen=True)
class _Step:
    version: int
    epoch: int
    number: int
    """The step's number within its epoch."""


class GroupStage(Stage):
    def __init__(
        self, settings: AllReduce, worker: Worker, number: int, spec: _core.StageSpec, order: Order
    ) -> None:
        self._settings = settings
        self._dense = settings.dense
        self._collectives: Collectives | None = None
        self._generation = self._rank = self._size = 0
        self._failures = 0
        self._state_version: int | None = None
        self._step: _Step | None = None
        self._led: _core.StageTask | None = None
        self._pending: deque[Minibatch] = deque()
        self._losses: list[float] = []
        super().__init__(worker, number, spec, order)

    def take(self, *, wait: bool = True) -> Minibatch | None:
        while wait and not self._pending and not self.done:
            try:
                self._advance()
            except GroupFailedError as error:
                self._disband()
                self._failures += 1
                if self._failures >= _MOST_FAILURES_IN_A_ROW:
                    raise UnavailableError(
                        f"the all-reduce group has failed {self._failures} times without a step: "
                        f"{error}. If a step takes long, raise all_reduce_timeout"
                    ) from None
        if self.done:
            self._disband()
        return self._untaken.popleft() if self._untaken else None

    def finish(
        self,
        minibatch: Minibatch,
        *,
        loss: float | None = None,
        sums: Mapping[str, npt.ArrayLike] | None = None,
        scores: Sequence[float] = (),
    ) -> None:
        self._pending.popleft()
        self._weigh_next()
        if loss is not None and math.isfinite(loss):
            self._losses.append(loss)

    def _hold(self, task: _core.StageTask) -> None:
        """Rank 0's task is the group's."""

    def _unfinished(self) -> list[Minibatch]:
        return list(self._pending)

    def _advance(self) -> None:
        """Ends the step that this member has done its share of, and follows rank 0's next call."""
        group = self._collectives or self._join()
        if group is None:
            return
        if self._step is not None:
            self._reduce(group, self._step)
        message = torch.tensor(self._lead() if self._rank == 0 else [0] * 4).to(self._dense.device)
        group.broadcast(message, 0)
        call, *step = message.tolist()
        if call == _Call.STEP:
            self._begin(_Step(*step))
        elif call == _Call.REGROUP:
            self._disband()
        elif call == _Call.END:
            self._ask()

    def _join(self) -> Collectives | None:
        settings = self._settings
        group = Collectives(settings.backend, settings.timeout, self._worker.client.address)
        self._collectives = group
        place = None
        while place is None or not (place.done or place.generation > 0):
            place = self._worker.session.join_group(
                self._number, self._spec, self._generation, group.address, self._state_version
            )
        if place.done:
            self._ask()
            return None
        self._generation, self._rank, self._size = place.generation, place.rank, place.size
        group.connect(place.store_address, place.rank, place.size)
        if place.source is None:
            self._dense.load_saved(place.version)
        else:
            # Into a copy, so that a broadcast that fails leaves this member's state whole.
            state = self._dense.flatten()
            group.broadcast(state, place.source)
            self._dense.restore(state)
        self._state_version = place.version
        self._dense.in_group = True
        return group

    def _disband(self) -> None:
        if self._collectives is not None:
            self._collectives.close()
        self._collectives, self._step = None, None
        self._dense.in_group = False

    def _begin(self, step: _Step) -> None:
        batches = self._batches_of(step.number)
        self._step = step
        self._losses = []
        self._dense.begin_step()
        for slot in range(self._rank, len(batches), self._size):
            push_id = Slot(step.version, slot, len(batches) + 1, minibatch=True)
            minibatch = self._minibatch(step.epoch, batches[slot], step.version, push_id)
            self._pending.append(minibatch)
            self._untaken.append(minibatch)
        self._weigh_next()

    def _weigh_next(self) -> None:
        self._dense.records = len(self._pending[0].indices) if self._pending else 0

    def _reduce(self, group: Collectives, step: _Step) -> None:
        last_slot = len(self._batches_of(step.number)) - 1
        sums = self._dense.step_sums(with_buffers=last_slot % self._size == self._rank)
        group.sum(sums)
        self._dense.step(sums)
        self._step, self._state_version, self._failures = None, step.version + 1, 0
        if self._led is not None and self._rank == 0:
            self._commit(self._led)

    def _lead(self) -> list[int]:
        while True:
            reply = self._ask(more=True, wait=True)
            if reply.done or reply.regroup or not reply.tasks:
                call = _Call.END if reply.done else _Call.REGROUP if reply.regroup else _Call.WAIT
                return [call, 0, 0, 0]
            task = self._led = reply.tasks[0]
            if task.version is not None and task.version == self._state_version:
                return [_Call.STEP, task.version, task.epoch, task.first_batch]
            # The last generation took this step, and its rank 0 died before it could say so.
            self._commit(task)

    def _commit(self, task: _core.StageTask) -> None:
        assert task.version is not None
        update = Update()
        if task.save:
            self._dense.save(update)
        slots = len(self._batches_of(task.first_batch))
        slot = Slot(task.version, slots, slots + 1, records=0, minibatch=True)
        update.push(self._worker.client, slot)
        loss = sum(self._losses) / len(self._losses) if self._losses else None
        self._report = _core.StageReport(task=task.index, mean_loss=loss, sums={}, version=0)

    def _batches_of(self, step: int) -> range:
        first = step * self._spec.batches_per_step
        return range(first, min(first + self._spec.batches_per_step, self._order.batches))
