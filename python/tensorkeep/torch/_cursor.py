"""Where this worker stands: the version that its models show, and whose push comes next."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tensorkeep._client import Client
from tensorkeep._errors import Error, NotFoundError, SlotTakenError, StateError
from tensorkeep._ids import Slot
from tensorkeep._stages import Minibatch, Stage
from tensorkeep.torch._arrays import Floats
from tensorkeep.torch._dense import DenseState
from tensorkeep.torch._rows import Lookup, Prefetch, View
from tensorkeep.torch._schedule import Schedule
from tensorkeep.torch._update import Update


@dataclass
class Turn:
    """The training minibatch that the script is working on."""

    stage: Stage
    minibatch: Minibatch
    pushed: bool = False
    loss: float | None = None


def _own_rank() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if "RANK" not in os.environ and os.environ.get("TENSORKEEP_WORKER_ID", "0") != "0":
        raise StateError(
            "in sync mode, several workers step either inside job.batches or under torchrun"
        )
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


class Cursor:
    """In a `turn` a push takes the minibatch's identity. Outside one, the script runs the loop."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.sync = client.mode == "sync"
        self.dense: list[DenseState] = []
        self.schedules: list[Schedule] = []
        self.turn: Turn | None = None
        self.alone = False
        """In a stage that one worker runs, so that a push is a whole step."""
        self.after_loop = False
        self.scheduled_step = 0
        """Where the schedules are. Unlike `step` it starts at 0, in a latecomer too."""
        self.version = self.step = client.version()
        self.pinned = False
        self._versions_without_step = 0
        self._own_steps = 0  # Taken outside stages, so the master does not count them.
        self._upcoming: Sequence[Lookup] = ()
        self._prefetch: Prefetch | None = None
        self._view = self._loose_view()

    def read(self, lookups: Sequence[Lookup]) -> list[Floats]:
        return self._view.read(lookups)

    def begin(self, stage: Stage, minibatch: Minibatch, prefetch: Prefetch | None) -> bool:
        """Readies the models for a training minibatch. False if another worker has done it."""
        self.turn, self.after_loop = Turn(stage, minibatch), False
        self._view = View(
            minibatch.version, lambda e: stage.is_done_already(minibatch, e), prefetch
        )
        try:
            self._load(minibatch.version, for_step=True)
        except NotFoundError as error:
            if not stage.is_done_already(minibatch, error):
                raise
            self.turn.pushed = True
            return False
        self._reach(self._own_steps + stage.step_at(self.version))
        return True

    def end(self) -> None:
        """Finishes the turn's minibatch, with an empty push if it has had none."""
        turn = self.turn
        assert turn is not None
        if not turn.pushed:
            self._push_turn(turn, None)
        self.turn = None
        turn.stage.finish(turn.minibatch, loss=turn.loss)

    def show(self, version: int | None) -> None:
        """Has the models show exactly that version, or the latest, with rows unrounded."""
        self._view = View(version, exact=True)
        self._load(version)

    def settle(self, stage: Stage) -> None:
        """After a stage, whether this worker took part in it or found it done."""
        self.turn, self._upcoming, self._prefetch = None, (), None
        self._reach(self._own_steps + stage.step_at(stage.version))
        self._versions_without_step = stage.version - self.step
        self.refresh()

    def refresh(self) -> None:
        """Has the models show the job's present version."""
        self._follow(self.client.version())

    def adopt(self, dense: DenseState) -> None:
        """Takes up a model that has just been declared."""
        self.dense.append(dense)
        self._follow(self.version, for_step=True)

    def check_may_push(self) -> None:
        if self.pinned:
            raise StateError("a fixed version cannot be changed: leave job.at or the evaluation")
        if self.turn is not None and self.turn.pushed:
            raise StateError("a minibatch takes one optimizer step, and this one has had it")

    def catch_up(self) -> None:
        """Before a step: brings the schedules to it."""
        if self.turn is None and not self.alone:
            step = self.version - self._versions_without_step
            self.after_loop = False
            self._own_steps += max(0, step - self.scheduled_step)
            self._reach(step)

    def push(self, update: Update) -> None:
        """One training step."""
        if self.turn is not None:
            self._push_turn(self.turn, update)
        elif self.sync:
            after = self._push_own_step(update)
            upcoming, self._upcoming = self._upcoming, ()
            self._prefetch = Prefetch(self.client, upcoming, after) if upcoming else None
            self._follow(after, for_step=True)
            self.catch_up()
        else:
            self.version = max(self.version, update.push(self.client, None))
            self._follow(self.version, for_step=True)
            self.catch_up()

    def prefetch(self, lookups: Sequence[Lookup]) -> None:
        """For the step after this one. Its version exists only after this one's push."""
        if self.sync:
            self._upcoming = lookups
        else:
            self._prefetch = Prefetch(self.client, lookups, None)

    def overwrite(self, updates: Iterable[Update]) -> None:
        """Pushes that are no training steps."""
        self.check_may_push()
        for update in updates:
            update.push(self.client, None)
            self._versions_without_step += 1
        self.refresh()

    @contextmanager
    def pin(self) -> Iterator[None]:
        """For a while the models may `show` other versions, and nothing may be pushed."""
        before = self._view, self.version, self.pinned
        self.pinned = True
        try:
            yield
        finally:
            self._view, self.version, self.pinned = before

    def _push_turn(self, turn: Turn, update: Update | None) -> None:
        push_id = turn.minibatch.push_id
        if update is None and isinstance(push_id, Slot):
            push_id = dataclasses.replace(push_id, records=0)
        try:
            if not self._view.moved_on:
                self.version = max(self.version, (update or Update()).push(self.client, push_id))
        except Error as error:
            if not turn.stage.is_done_already(turn.minibatch, error):
                raise
        turn.pushed = True

    def _push_own_step(self, update: Update) -> int:
        """Sync mode, outside `job.batches`. Returns the version that the step makes."""
        rank, ranks = (0, 1) if self.alone else _own_rank()
        if ranks == 1:
            return update.push(self.client, None)
        step = self.version
        while True:
            try:
                update.push(self.client, Slot(step, rank, ranks))
            except SlotTakenError:  # By this rank's predecessor, whose push counts too.
                step += 1
            else:
                return step + 1

    def _follow(self, version: int, *, for_step: bool = False) -> None:
        """Shows that version in sync mode, unless others have moved on; else the latest."""
        while True:
            try:
                self._load(version if self.sync else None, for_step=for_step)
                break
            except NotFoundError:
                missing, version = version, self.client.version()
                if not self.sync or version <= missing:
                    raise
        self._view, self._prefetch = self._loose_view(), None

    def _loose_view(self) -> View:
        return View(self.version if self.sync else None, lambda _: True, self._prefetch)

    def _load(self, version: int | None, *, for_step: bool = False) -> None:
        if not self.dense:
            # A sync push tells the shards that all of them have reached its step: wait for that.
            loaded = [self.client.pull({}, version=version).version]
        else:
            loaded = [d.load_for_step(version) if for_step else d.load(version) for d in self.dense]
        self.version = max(self.version, *loaded) if version is None else version

    def _reach(self, step: int) -> None:
        self.step = step
        self.scheduled_step = max(self.scheduled_step, step)
        for schedule in self.schedules:
            schedule.advance(step)
