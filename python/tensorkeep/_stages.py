"""A worker's share of a script's stages. It knows nothing of PyTorch.

Every worker runs the script from its top, so stages are numbered in the order of their calls. The
first worker to reach one declares it. For one that has finished, a latecomer gets only its result.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from tensorkeep import _core
from tensorkeep._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    SlotTakenError,
    StateError,
)
from tensorkeep._ids import Slot, StreamPosition
from tensorkeep._order import Indices, Order, derive_seed

if TYPE_CHECKING:
    from tensorkeep._worker import Worker

Sums = dict[str, npt.NDArray[np.float64]]


@dataclass(frozen=True, eq=False)
class Minibatch:
    """Some records and what to do with them. It can be pickled, to pass through a data loader."""

    epoch: int
    index: int
    """Its place in the epoch."""
    indices: Indices
    """Of its records. Consecutive unless records are shuffled."""
    seed: int
    """From the job's seed and the data position alone. 63 bits."""
    version: int | None
    """Read exactly this one. None: the latest."""
    push_id: Slot | StreamPosition | None
    """In training, exactly one push takes this identity. An empty Slot needs `records=0`."""
    task_key: str = ""
    """The same whichever worker runs its task, and however often."""
    ends_task: bool = True
    path: str = ""
    """The followed file that `indices` count in."""
    source: int = 0
    """Differs whenever that file has to be opened again."""

    @property
    def is_padding(self) -> bool:
        """It only fills a followed file's last step or task, and takes an empty push."""
        return len(self.indices) == 0


@dataclass
class _HeldTask:
    """A task of this worker's, with what its minibatches have come to so far."""

    task: _core.StageTask
    unfinished: int
    loss_sum: float = 0.0
    loss_records: int = 0
    records: int = 0
    scores: list[float] = field(default_factory=list)
    sums: Sums = field(default_factory=dict)


class Stage:
    """Hands out minibatches until the stage is done. Finish them in the order that they came."""

    def __init__(self, worker: Worker, number: int, spec: _core.StageSpec, order: Order) -> None:
        self._worker = worker
        self._number = number
        self._spec = spec
        self._order = order
        self._held: deque[_HeldTask] = deque()
        self._untaken: deque[Minibatch] = deque()
        self._report: _core.StageReport | None = None
        self._asking: _core.PendingReply | None = None
        # In sync mode a task is one minibatch, so asking after each would hold every step up.
        self._leases_ahead = (
            spec.kind == "train" and worker.client.mode == "sync" and not spec.all_reduce
        )
        self._first_version = 0
        self._first_step = 0
        self.done = False
        self.version = 0
        """Once it is done: the version that it ended at."""
        self.sums: Sums = {}
        """Once it is done: over all of its tasks, each counted once."""
        self._ask()

    def take(self, *, wait: bool = True) -> Minibatch | None:
        """The next minibatch. None if the stage is done or, without `wait`, if none is free now.

        It never waits while this worker has unfinished minibatches, as others may wait for those.
        """
        was_refused = self._collect() and self._leases_ahead and bool(self._held)
        while not (self._untaken or self.done or was_refused):
            self._ask(more=True, wait=wait and not self._held)
            if not wait or self._held:
                break
        return self._untaken.popleft() if self._untaken else None

    def finish(
        self,
        minibatch: Minibatch,
        *,
        loss: float | None = None,
        sums: Mapping[str, npt.ArrayLike] | None = None,
        scores: Sequence[float] = (),
    ) -> None:
        """After its push, if it has one. `loss` is the mean over its records.

        `scores` has a probability, a label and a weight for each.
        """
        self._collect()
        held = self._held[0]
        if loss is not None and math.isfinite(loss):
            held.loss_sum += loss * len(minibatch.indices)
            held.loss_records += len(minibatch.indices)
        _add_sums(held.sums, sums or {})
        held.records += len(minibatch.indices)
        held.scores += scores
        held.unfinished -= 1
        if held.unfinished > 0:
            return
        self._held.popleft()
        open_ended = self._spec.kind == "once" or held.task.stream is not None
        self._report = _core.StageReport(
            task=held.task.index,
            mean_loss=held.loss_sum / held.loss_records if held.loss_records else None,
            sums={name: (list(x.shape), x.tobytes()) for name, x in held.sums.items()},
            version=self._worker.client.version() if open_ended else 0,
            records=held.records if self._spec.follows else 0,
            scores=held.scores,
        )
        # With tasks in hand the next call may be far off, and others wait for this report.
        if self._held:
            self._start_asking()

    def lease_ahead(self) -> None:
        """Asks in the background for the task after those that this worker holds."""
        if self._leases_ahead and self._asking is None and not self._untaken:
            self._start_asking()

    def wait(self) -> None:
        """Until others have done the stage."""
        while not self.done:
            self._ask(wait=True)

    def count_records(self, records: int) -> None:
        """Tells the job how many were trained on, outside stages, after this finished one."""
        self._report = _core.StageReport(0, None, {}, 0, records)
        self._ask()

    def is_done_already(self, minibatch: Minibatch, error: Error) -> bool:
        """Whether a pull or a push failed only because another worker has done this minibatch."""
        if isinstance(minibatch.push_id, Slot):
            ended = isinstance(error, NotFoundError)
            return ended and self._worker.client.version() > minibatch.push_id.step
        return isinstance(error, StateError) and "has ended" in str(error)

    def step_at(self, version: int) -> int:
        """How many training steps the job had taken at one of this stage's versions."""
        trains = self._spec.kind == "train"
        return self._first_step + (version - self._first_version if trains else 0)

    def stop(self) -> None:
        """Ends training early, with success. Go on taking minibatches until there are none.

        In sync mode the step after the oldest unfinished minibatch's is the last.
        """
        if not self.done:
            self._ask(stop=True)

    def leave(self) -> None:
        """Stops training, and skips whatever is left for this worker, taken or not.

        A push that has been made already stays as it is.
        """
        self.stop()
        self._untaken = deque(self._unfinished())
        while (minibatch := self.take()) is not None:
            push_id = minibatch.push_id
            if isinstance(push_id, Slot):
                push_id = replace(push_id, records=0)
            try:
                self._worker.client.push(id=push_id)
            except SlotTakenError:
                pass
            except Error as error:
                if not self.is_done_already(minibatch, error):
                    raise
            self.finish(minibatch)

    def publish(self, metrics: Mapping[str, float]) -> None:
        """Gives a done stage's metrics to the job's result, metrics.jsonl and TensorBoard."""
        finite = {name: float(x) for name, x in metrics.items() if math.isfinite(x)}
        self._worker.session.publish(self._number, finite)

    def _unfinished(self) -> list[Minibatch]:
        return [
            minibatch
            for held in self._held
            for minibatch in self._minibatches(held.task)[-held.unfinished :]
        ]

    def _ask(
        self, *, more: bool = False, wait: bool = False, stop: bool = False
    ) -> _core.StageReply:
        self._collect()
        return self._note(self._worker.session.next(self._request(more, wait, stop)))

    def _start_asking(self) -> None:
        more = self._leases_ahead and not self._untaken
        self._asking = self._worker.session.start_next(self._request(more, more, False))

    def _collect(self) -> bool:
        """Takes the reply to the call in the background, if there is one."""
        asking, self._asking = self._asking, None
        if asking is not None:
            self._note(asking.result())
        return asking is not None

    def _request(self, more: bool, wait: bool, stop: bool) -> _core.StageRequest:
        held = [held.task.index for held in self._held]
        return _core.StageRequest(self._number, self._spec, self._report, held, more, wait, stop)

    def _note(self, reply: _core.StageReply) -> _core.StageReply:
        known = [held.task.index for held in self._held]
        self._report = None
        self._first_version, self._first_step = reply.first_version, reply.first_step
        for task in reply.tasks:
            if task.index not in known:
                self._hold(task)
        if reply.done:
            self.done, self.version = True, reply.version
            self.sums = {
                name: np.frombuffer(values).reshape(shape).copy()
                for name, (shape, values) in reply.sums.items()
            }
        return reply

    def _hold(self, task: _core.StageTask) -> None:
        self._held.append(_HeldTask(task, task.batch_count))
        self._untaken.extend(self._minibatches(task))

    def _minibatches(self, task: _core.StageTask) -> list[Minibatch]:
        minibatches = []
        for position in range(task.batch_count):
            push_id: Slot | StreamPosition | None = None
            if task.stream is not None:
                push_id = StreamPosition(task.stream, position + 1)
            elif self._spec.kind == "train" and task.version is not None:
                push_id = Slot(task.version, task.slot, task.slot_count, minibatch=True)
            index = task.first_batch + position
            key, last = f"{self._number:03}-{task.index:06}", position == task.batch_count - 1
            minibatches.append(self._minibatch(task.epoch, index, task.version, push_id, key, last))
        return minibatches

    def _minibatch(
        self,
        epoch: int,
        index: int,
        version: int | None,
        push_id: Slot | StreamPosition | None,
        task_key: str = "",
        ends_task: bool = True,
    ) -> Minibatch:
        indices = self._order.indices(epoch, index)
        if isinstance(push_id, Slot):
            push_id = replace(push_id, records=len(indices))
        seed = derive_seed(self._order.seed, epoch, index)
        return Minibatch(epoch, index, indices, seed, version, push_id, task_key, ends_task)


def _add_sums(totals: Sums, more: Mapping[str, npt.ArrayLike]) -> None:
    for name, value in more.items():
        array = np.array(value, dtype=np.float64)
        if name not in totals:
            totals[name] = array
        elif totals[name].shape == array.shape:
            totals[name] += array
        else:
            raise InvalidArgumentError(
                f"the sum {name!r} has shape {array.shape}, but had {totals[name].shape} before"
            )
