"""Where a `Job`'s worker stands: the version that its models show, and whose push comes next."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from tensorkeep._errors import Error, NotFoundError, SlotTakenError, StateError
from tensorkeep._ids import Slot
from tensorkeep._stages import Minibatch, Stage
from tensorkeep._worker import Worker
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._job.schedule import Schedule
from tensorkeep.torch._model.dense import DenseState
from tensorkeep.torch._model.models import Models
from tensorkeep.torch._tables.rows import Lookup, Prefetch, View


@dataclass
class Turn:
    """The training minibatch that the script is working on."""

    stage: Stage
    minibatch: Minibatch
    pushed: bool = False
    acknowledgement: Callable[[], int] | None = None
    """Waits for a push that is under way."""
    deferred: Update | None = None
    """A step whose learning rate is not known yet."""
    follows_step: bool = False
    """The models show the version that this minibatch's step has made."""
    loss: float | None = None
    scores: Sequence[float] = ()


def _own_rank() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    if "RANK" not in os.environ and os.environ.get("TENSORKEEP_WORKER_ID", "0") != "0":
        raise StateError(
            "in sync mode, several workers step either inside job.batches or under torchrun"
        )
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


class Cursor:
    """Moves the models from version to version, and gives each push its identity.

    In a `turn` a push takes the minibatch's identity. Outside one, the script runs the loop.
    """

    def __init__(self, worker: Worker, models: Models) -> None:
        self.client = worker.client
        self.models = models
        self.sync = self.client.mode == "sync"
        self.shared = worker.launched or worker.first_workers > 1
        """Other workers or replacements run the script too."""
        self.schedules: list[Schedule] = []
        self.turn: Turn | None = None
        self.alone = False
        """This worker runs a stage by itself, so a push is a whole step."""
        self.after_loop = False
        self.scheduled_step = 0
        """Where the schedules are. Unlike `step` it starts at 0, in a latecomer too."""
        self.version = self.step = self.client.version()
        self.pinned = False
        self.held_back: Update | None = None
        """A step whose slot this rank's predecessor had filled. It goes with the next."""
        self._worker = worker
        self._versions_without_step = 0
        self._own_steps = 0  # Steps outside stages, which the master does not count.
        self._has_stepped = False
        self._upcoming: Sequence[Lookup] = ()
        self._prefetch: Prefetch | None = None
        self._between_stages = worker.first_version
        """The version at which the last stage ended, until this worker moves on."""
        models.view = self._loose_view()

    def begin(self, stage: Stage, minibatch: Minibatch, prefetch: Prefetch | None) -> bool:
        """Readies the models for a training minibatch. False if another worker has done it."""
        carries_edits = self.turn is not None and self.turn.follows_step
        self.turn, self.after_loop = Turn(stage, minibatch), False
        self._between_stages = None
        view = View(minibatch.version, lambda e: stage.is_done_already(minibatch, e), prefetch)
        if carries_edits and minibatch.version == self.models.version:
            self.models.view = view
        else:
            try:
                self.models.read_rows_from(view)
                self._load(minibatch.version, for_step=True)
            except NotFoundError as error:
                if not stage.is_done_already(minibatch, error):
                    raise
                self.turn.pushed = True
                return False
        self.version = max(self.version, minibatch.version or 0)
        self._reach(self._own_steps + stage.step_at(self.version))
        return True

    def end(self, *, was_needed: bool) -> None:
        """Ends the script's work on the minibatch, with an empty push if it has had none."""
        turn = self.turn
        assert turn is not None
        if was_needed:
            for schedule in self.schedules:
                schedule.end_minibatch(ends_step=bool(self.ends_step()))
            self._check_nothing_is_carried(turn)
        self.push_deferred()
        if not turn.pushed:
            self._push_turn(turn, None)

    def finish(self) -> None:
        """Waits for the turn's push, and reports its minibatch."""
        turn = self.turn
        assert turn is not None
        self.await_push()
        turn.stage.finish(turn.minibatch, loss=turn.loss, scores=turn.scores)

    def await_push(self) -> None:
        """Waits for the push that is under way, if there is one, and raises its error."""
        if (turn := self.turn) is not None and (acknowledgement := turn.acknowledgement):
            turn.acknowledgement = None
            with self._unless_done_already(turn):
                self.version = max(self.version, acknowledgement())

    def may_stay_at_version(self) -> bool:
        """Whether this worker's next minibatch is likely to read what this one does."""
        slot = self.turn.minibatch.push_id if self.turn else None
        return not isinstance(slot, Slot) or slot.slot_count > self._worker.first_workers

    def prefetch_dense(self, upcoming: Minibatch) -> None:
        """Asks for the dense state that `begin` is about to load."""
        if upcoming.version is not None and upcoming.version != self.models.version:
            self.models.prefetch_dense(upcoming.version)

    def ends_step(self) -> bool | None:
        if self.turn is None:
            return None
        slot = self.turn.minibatch.push_id
        if not isinstance(slot, Slot):
            return True
        # After the last slot, this worker may yet be given one of a worker that has died.
        return slot.slot == slot.slot_count - 1 and (slot.slot_count == 1 or not self.shared)

    def push_deferred(self) -> None:
        if self.turn is not None and (update := self.turn.deferred) is not None:
            self.turn.deferred = None
            self._push_turn(self.turn, update)

    def show(self, version: int | None) -> None:
        """Has the models show exactly that version, or the latest, with rows unrounded."""
        self.models.read_rows_from(View(version, exact=True))
        self._load(version)

    def end_stage(self, stage: Stage) -> None:
        """Moves to the stage's last version, whether this worker took part or found it done."""
        turn, self.turn, self._upcoming, self._prefetch = self.turn, None, (), None
        self._reach(self._own_steps + stage.step_at(stage.version))
        self._versions_without_step = stage.version - self.step
        self._between_stages = stage.version
        if turn is not None and turn.follows_step and self.models.version == stage.version:
            self.version = stage.version  # With the edits that followed the last step.
            self.models.view = self._loose_view()
        else:
            self.refresh()

    def refresh(self) -> None:
        """Has the models show the job's version: the last stage's, however far others have come."""
        if (version := self._kept_version()) is not None:
            try:
                self._load(version)
                self.models.read_rows_from(View(version))
                return
            except NotFoundError:
                pass  # An earlier release has kept none, or the model was declared afterwards.
        self._follow(self.client.version())

    def adopt(self, dense: DenseState) -> None:
        """Takes up a model that has just been declared."""
        with ExitStack() as others:
            for earlier in self.models.dense:
                others.enter_context(earlier.set_aside())
            self.models.dense.append(dense)
            if self._kept_version() is None:
                self._follow(self.version, for_step=True)
            else:
                self.refresh()

    def check_may_push(self) -> None:
        if self.pinned:
            raise StateError("a fixed version cannot be changed: leave job.at or the evaluation")
        if self.turn is not None and (self.turn.pushed or self.turn.deferred):
            raise StateError("a minibatch takes one optimizer step, and this one has had it")

    def catch_up(self) -> None:
        """Brings the schedules up to the step that is about to be taken."""
        if self.turn is None and not self.alone:
            step = self.version - self._versions_without_step
            self.after_loop = False
            if step > self.scheduled_step and not self._has_stepped:
                for schedule in self.schedules:
                    schedule.check_may_join_late(step)
            self._own_steps += max(0, step - self.scheduled_step)
            self._reach(step, unseen=False)

    def push(self, update: Update) -> None:
        """Pushes one training step."""
        self.models.fetch_requested()
        if self.turn is None:
            self._push_own(update)
        elif any(schedule.is_undecided() for schedule in self.schedules):
            update.gradients = {t: copy.deepcopy(g) for t, g in update.gradients.items()}
            self.turn.deferred = update
            self._accept_edits()
        else:
            self._push_turn(self.turn, update)

    def prefetch(self, lookups: Sequence[Lookup]) -> None:
        """Asks for the next step's rows, whose version exists only after this step's push."""
        if self.sync:
            self._upcoming = lookups
        else:
            self._prefetch = Prefetch(self.client, lookups, None)

    def overwrite(self, updates: Iterable[Update]) -> None:
        """Sends pushes that are not training steps."""
        self.check_may_push()
        self.models.fetch_requested()
        for update in updates:
            update.push(self.client, None)
            self._versions_without_step += 1
        self._between_stages = None
        self.refresh()

    @contextmanager
    def pin(self) -> Iterator[None]:
        """For a while the models may `show` other versions, and nothing may be pushed."""
        before = self.models.view, self.version, self.pinned
        self.pinned = True
        try:
            yield
        finally:
            view, self.version, self.pinned = before
            self.models.read_rows_from(view)

    def _kept_version(self) -> int | None:
        """The last stage's version, once another worker has begun the next and so has kept it."""
        version = self._between_stages
        if version is None or not self.shared or self.alone or self._worker.read_only:
            return None
        if self.sync and version == self.client.version():
            return version
        if not self.sync and self._worker.is_first_here():
            self._worker.keep(version)
            return version if version == self.client.version() else None
        return None if self._worker.is_first_here() else version

    def _check_nothing_is_carried(self, turn: Turn) -> None:
        """Nothing may be carried over to the next minibatch, as that may be another worker's."""
        if not turn.follows_step and (edited := self.models.edited(buffers=False)):
            raise StateError(
                f"{edited[0]!r} was changed in place, and no optimizer.step() followed in the same "
                "minibatch, so the change would be lost. Make it before the forward pass, or use "
                "tk.torch.prepare, under which each worker takes every step"
            )
        stepped = turn.pushed or turn.deferred is not None
        if not stepped and self._worker.first_workers > 1 and self.models.has_gradients():
            raise StateError(
                "gradients are left for a later minibatch, which may be another worker's. To "
                "accumulate, raise batches_per_step, or use tk.torch.prepare; to skip a minibatch, "
                "call zero_grad()"
            )

    def _accept_edits(self) -> None:
        for dense in self.models.dense:
            dense.accept_edits()

    def _push_turn(self, turn: Turn, update: Update | None) -> None:
        push_id = turn.minibatch.push_id
        if update is None and isinstance(push_id, Slot):
            push_id = dataclasses.replace(push_id, records=0)
        if not self.models.view.moved_on:
            with self._unless_done_already(turn):
                if isinstance(push_id, Slot):
                    turn.acknowledgement = (update or Update()).start_push(self.client, push_id)
                else:
                    self.version = max(
                        self.version, (update or Update()).push(self.client, push_id)
                    )
        is_whole_step = isinstance(push_id, Slot) and push_id.slot_count == 1
        if update is not None and is_whole_step and not self.shared and turn.acknowledgement:
            # A script with one worker sees its step at once, as it would in plain torch.
            made = self.version + 1
            self.models.prefetch_dense(made)
            self.await_push()
            turn.follows_step = self.version == made
        turn.pushed = True
        if update is not None and update.preset:
            self._accept_edits()
        if turn.follows_step:
            self.models.show(self.version)

    @contextmanager
    def _unless_done_already(self, turn: Turn) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if not turn.stage.is_done_already(turn.minibatch, error):
                raise

    def _push_own(self, update: Update) -> None:
        """Pushes a step of the script's own loop, outside `job.batches`."""
        self._between_stages, self._has_stepped = None, True
        if self.sync:
            after = self._push_own_step(update)
            upcoming, self._upcoming = self._upcoming, ()
            self._prefetch = Prefetch(self.client, upcoming, after) if upcoming else None
        else:
            after = self.version = max(self.version, update.push(self.client, None))
        self._follow(after, for_step=True)
        self.catch_up()

    def _push_own_step(self, update: Update) -> int:
        """Returns the version that the step makes."""
        rank, ranks = (0, 1) if self.alone else _own_rank()
        if ranks == 1:
            return update.push(self.client, None)
        if self.held_back is not None:
            update.add_gradients_of(self.held_back)
        try:
            update.push(self.client, Slot(self.version, rank, ranks))
            self.held_back = None
        except SlotTakenError:
            # Taking the next step with it now would leave this rank a step ahead of the others.
            update.gradients = {t: copy.deepcopy(g) for t, g in update.gradients.items()}
            self.held_back = update
        return self.version + 1

    def _follow(self, version: int, *, for_step: bool = False) -> None:
        """Shows that version in sync mode, unless others have moved on; else the latest."""
        self.models.fetch_requested()
        while True:
            try:
                self._load(version if self.sync else None, for_step=for_step)
                break
            except NotFoundError:
                missing, version = version, self.client.version()
                if not self.sync or version <= missing:
                    raise
        self.models.read_rows_from(self._loose_view())
        self._prefetch = None

    def _loose_view(self) -> View:
        served = self._worker.served
        return View(self.version if self.sync else None, lambda _: not served, self._prefetch)

    def _load(self, version: int | None, *, for_step: bool = False) -> None:
        loaded = self.models.load_dense(version, for_step=for_step)
        self.version = max(self.version, loaded) if version is None else version

    def _reach(self, step: int, *, unseen: bool = True) -> None:
        self.step = step
        self.scheduled_step = max(self.scheduled_step, step)
        for schedule in self.schedules:
            schedule.advance(step, unseen=unseen)
