"""One process's way through a prepared script."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import nn

from tensorkeep._errors import InvalidArgumentError, NotFoundError, StateError
from tensorkeep._ids import Slot
from tensorkeep._stages import Minibatch, Stage
from tensorkeep._worker import LONG_WAIT, Worker
from tensorkeep.torch._common.exit import exit_on_error, has_failed
from tensorkeep.torch._common.generators import Generators
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.declarations import Declaration, Names, find_padding_marks
from tensorkeep.torch._model.dense import DenseOnShards
from tensorkeep.torch._model.models import Models
from tensorkeep.torch._model.parameter_groups import Group, names_of
from tensorkeep.torch._ranks.gradients import Gradients
from tensorkeep.torch._ranks.history import History
from tensorkeep.torch._ranks.hosting import HOSTED_RANK, RELAUNCH, Host
from tensorkeep.torch._ranks.side_effects import SavedFiles, Silence
from tensorkeep.torch._ranks.stand_ins import StandIns
from tensorkeep.torch._ranks.storage import Plan
from tensorkeep.torch._ranks.validations import Validations
from tensorkeep.torch._tables.lookup import untraceable
from tensorkeep.torch._tables.table import Writes
from tensorkeep.torch._watch import watch


def _own_rank() -> int:
    names = (HOSTED_RANK, "TENSORKEEP_RANK", "RANK")
    return int(next((os.environ[name] for name in names if name in os.environ), "0"))


class Rank:
    """One of a job's ranks. All make the same calls, and count one version for each push.

    Anything else that changes the model is rank 0's work, in a stage. So is the start of each loop,
    at which the master compares their data.
    """

    def __init__(self, batches_per_step: int | None, threads: int | None) -> None:
        worker = self._worker = Worker(timeout=LONG_WAIT)
        self.client = worker.client
        worker.run_state()  # Raises at `tensorkeep serve`.
        if self.client.mode != "sync":
            raise InvalidArgumentError("prepare needs --mode sync; in async mode, use job.batches")
        if batches_per_step is not None and batches_per_step < 1:
            raise InvalidArgumentError(f"a step has at least 1 minibatch, not {batches_per_step}")
        self.read_only = worker.read_only
        self.count = worker.first_workers = (
            1 if self.read_only else batches_per_step or worker.first_workers
        )
        self.number = _own_rank()
        if self.number >= self.count:
            print(f"tensorkeep: a step has {self.count} minibatches, so this worker is not needed")
            sys.exit()
        shared = self.is_shared = not self.read_only and (worker.embedded is None or self.count > 1)
        if shared or threads is not None:
            torch.set_num_threads(threads or 1)

        self.models = Models(self.client, self)
        self.gradients = Gradients()
        self.undeclared: Plan | None = None
        self.modules: list[nn.Module] = []
        self.most_records = 0
        """The size of the largest loader that has been prepared."""
        self.pushes = 0
        self._version = (
            self.client.version() if worker.first_version is None else worker.first_version
        )
        self._history = History(worker, self.number, self._version) if shared else None
        self._names = Names()
        self._dense: list[DenseOnShards] = []
        self._groups: list[Group] = []
        self._stand_ins = StandIns()
        self._loops = 0
        self._may_have_drifted = False
        self.exact = True
        """The models are the version that the script is at. While it is behind, they may not be."""
        self._to_keep = False
        self._validations = Validations()
        self._in_stage = False
        self._failed_task: tuple[Stage, Minibatch] | None = None
        self._awaited: int | Stage | None = None
        self._weight: int | None = None
        self._weight_is_spent = False
        self._uncounted: tuple[Stage, int] | None = None
        self._silence = Silence() if self.is_behind() else None
        self._files = SavedFiles(behind=self.is_behind()) if shared else None
        self._host = (
            Host(worker, self.number, self.count, lambda: self._awaited) if self.count > 1 else None
        )
        atexit.register(self._leave)

    def close(self) -> None:
        """Leaves the job before the script's end, and without a word to the other ranks."""
        atexit.unregister(self._leave)
        self.models.close()
        self._worker.close()

    def add_plan(self, plan: Plan, modules: Sequence[nn.Module]) -> None:
        """The plan is declared at its first use, so the script may still set initial values."""
        self.undeclared = plan
        for module in modules:
            if not any(module is known for known in self.modules):
                self.modules.append(module)
                watch(module, self.use, self._on_inspection)
        self._stand_ins.add(modules)
        for weight in plan.weights():
            weight.table.holder = self.models

    def use(self) -> None:
        self._declare()
        if not torch.is_grad_enabled():
            self._validations.note()

    def keep(self) -> int:
        self._worker.keep(self._version)
        self._to_keep = True
        return self._version

    def overwrite(self, writes: Writes) -> None:
        self._declare()
        self._stage("new weights", lambda: self._push_all(writes))
        find_padding_marks(self.client, self.models.tables)

    def once(self, function: Callable[[], object]) -> None:
        self._declare()

        def call() -> None:
            with self._generators_unchanged():
                function()
            self._push_all(tuple)

        self._stage("a call of once", call)

    @contextlib.contextmanager
    def loop(self, data: str, roots: Mapping[str, object]) -> Iterator[None]:
        """A training loop. `roots` may lead to generators that it draws from."""
        self._declare()
        stage = self._stage(f"{data}, {self.count} a step", lambda: self._push_all(tuple), roots)
        self._uncounted = stage, 0
        self._loops += 1
        self._may_have_drifted = bool(self._groups)
        try:
            yield
        finally:
            self._loops -= 1
            self._stand_ins.use(not self.exact and self._loops > 0)

    def begin_minibatch(self, own_records: int, all_records: int) -> None:
        """A step weighs each rank by its records since the last."""
        earlier = 0 if self._weight_is_spent else self._weight or 0
        self._weight, self._weight_is_spent = earlier + own_records, False
        if self._uncounted is not None:
            self._uncounted = self._uncounted[0], self._uncounted[1] + all_records

    def end_loop(self) -> None:
        """Brings the ranks' generators together, so that all go on and shuffle alike."""
        drifted, self._may_have_drifted = self._may_have_drifted, False
        if drifted and self._history is not None and self.count > 1 and self.exact:
            with self._relaunch_if_overtaken():
                self._history.check_rates_agree(self.count, self._version)
                always = not self._weight_is_spent
                self._history.align_generators(self.count, self._version, always=always)
        if self._weight_is_spent:
            self._weight = None

    def step(self, groups: Sequence[Group]) -> None:
        self._declare()
        if self._in_stage:
            raise StateError("all ranks take each step, so none can be taken inside once")
        self.gradients.stepped(p for group in groups for _, p in group.parameters())
        update = Update()
        for group in groups:
            group.check_unchanged()
        if self.read_only:
            self.models.show(self._version)
            return
        if not self.is_behind() and self._weight != 0:
            for group in groups:
                group.add_row_gradients(update)
            for dense in self._dense:
                dense.add_gradients(update, groups)
        self._to_keep |= self._validations.end_version()
        self._validations.end_step(id(groups))
        self._advance(update, averages=False)
        self._weight_is_spent = True

    def _average(self) -> None:
        self.gradients.will_average()
        self._to_keep |= self._validations.end_version()
        self._advance(Update(), averages=True)
        if self.exact and self._history is not None:
            with self._relaunch_if_overtaken():
                self._history.load_gradients(range(self.count), self._version, self.gradients)

    def _advance(self, update: Update, *, averages: bool) -> None:
        self.models.fetch_requested()
        self.pushes += 1
        if self.is_behind():
            self._skip_step()
            return
        self._keep_if_wanted()
        self._push(update, averages=averages)
        self._version = self._awaited = self._version + 1
        try:
            self._show()
        finally:
            self._awaited = None

    def _push(self, update: Update, *, averages: bool) -> None:
        weight = 1 if self._weight is None else self._weight
        if self.number == 0:
            self.models.add_edits(update)
            for dense in self._dense:
                dense.add_buffers(update)
        if self._history is not None:
            unstepped = self.gradients.pack(weight if averages else 1)
            self._history.write(update, self._version + 1, self._rates(), unstepped)
        # One more slot tells the shards an average from a step, should the ranks disagree.
        slots = self.count + averages
        try:
            slot = Slot(self._version, self.number, slots, weight, minibatch=True)
            wait = update.start_push(self.client, slot)
            self.models.prefetch_dense(self._version + 1)
            wait()
            if averages and self.number == 0:
                self.client.push(id=Slot(self._version, self.count, slots, 0, minibatch=True))
        except StateError as error:
            error.add_note(
                "If one rank reads its gradients between backward() and step(), all must: as under "
                "DistributedDataParallel, what they read is the average."
            )
            raise
        if self._history is not None:
            self._history.written()

    def _skip_step(self) -> None:
        history = self._history
        assert history is not None
        self._version += 1
        self._to_keep = False
        self.exact = self._version in history.kept or self._version == history.reached
        self._stand_ins.use(not self.exact and self._loops > 0)
        if self.exact:
            self._show()
            history.scan_script({})
            with self._relaunch_if_overtaken():
                history.restore(self._version, self._rates(), self.gradients)
        self._end_catching_up()

    def _end_catching_up(self) -> None:
        if self._silence is not None and self._files is not None and not self.is_behind():
            self._silence.end()
            self._silence = None
            self._files.caught_up()

    def _declare(self) -> None:
        if self.undeclared is None:
            return
        if torch._guards.active_fake_mode() is not None:
            raise untraceable("the model")
        plan, self.undeclared = self.undeclared, None
        groups, buffers = plan.finish()
        if self.number == 0 and (description := plan.describe()):
            print(description, file=sys.stderr)
        self.models.check_is_new(groups)
        names = names_of(groups) + [buffer.name for buffer in buffers]
        suffix = "" if self.read_only else self._names.suffix_for("", names)
        made: list[DenseOnShards] = []

        def declare(*, may_create: bool) -> Declaration:
            declaration = Declaration(self.client, names, suffix, may_create=may_create)
            made.append(DenseOnShards(self.client, declaration, groups, buffers))
            self.models.adopt(declaration, groups)
            if self._history is not None:
                self._history.open()
            return declaration

        def initial_writes() -> Iterator[Update]:
            declaration = declare(may_create=True)
            yield Update()  # Even a model without rows gets a version of its own.
            for weight in (weight for group in groups for weight in group.tables):
                yield from weight.table.initial_writes()
            if (source := self._worker.init_from) is not None:
                yield from declaration.writes_from(source)

        def adopt() -> None:
            if not made:
                declare(may_create=False)
            self._dense += made
            self.models.dense += made

        self._stage("a model", lambda: self._push_all(initial_writes), after=adopt)
        self._groups += groups
        parameters = [p for group in groups for _, p in group.parameters()]
        self.gradients.track(parameters, self._average if self.count > 1 else None)

    def _stage(
        self,
        data: str,
        work: Callable[[], None],
        roots: Mapping[str, object] | None = None,
        after: Callable[[], None] | None = None,
    ) -> Stage:
        if self._in_stage:
            raise StateError("a loop, a new model or once cannot begin inside once")
        self.models.fetch_requested()
        self._count_records()
        self._to_keep = bool(self._groups)
        self._keep_if_wanted()
        if self._failed_task is not None:  # The script has caught its error, and goes on.
            (failed, task), self._failed_task = self._failed_task, None
            failed.finish(task)
            failed.wait()
        stage = self._worker.once(data)
        self._in_stage = True
        try:
            while self.number == 0 and (taken := stage.take()) is not None:
                self._failed_task = stage, taken
                work()
                stage.finish(taken)
                self._failed_task = None
        finally:
            self._in_stage = False
        self._awaited = None if stage.done else stage
        try:
            stage.wait()
        finally:
            self._awaited = None
        if after is not None:
            after()
        self._to_keep, self._version = stage.version != self._version, stage.version
        if not self.read_only or after is not None:
            self._show()
        self._end_catching_up()
        if self._history is not None:
            self._history.scan_script({**(roots or {}), "models": self.modules}, self.modules)
        return stage

    def _push_all(self, writes: Writes) -> None:
        for update in self.models.edit_writes():
            update.push(self.client, None)
        for update in writes():
            update.push(self.client, None)

    def _keep_if_wanted(self) -> None:
        if self._to_keep and self._history is not None and not self.is_behind():
            if self.number == 0:
                self._worker.keep(self._version)
            self._history.kept.add(self._version)
        self._to_keep = False

    def _show(self) -> None:
        with self._relaunch_if_overtaken():
            self.models.show(self._version)

    @contextlib.contextmanager
    def _relaunch_if_overtaken(self) -> Iterator[None]:
        """Restarts this process if the rank's last one has gone on meanwhile, as at a scale-up."""
        try:
            yield
        except NotFoundError as error:
            if self.is_behind():
                raise NotFoundError(
                    f"the script cannot be run again, as the checkpoint kept-{self._version} is "
                    f"gone; give --continue, or --init-from in a new job: {error}"
                ) from None
            if self.client.version() <= self._version + 1 or self._worker.embedded:
                raise
            os._exit(RELAUNCH)

    @contextlib.contextmanager
    def _generators_unchanged(self) -> Iterator[None]:
        generators = Generators()
        states = generators.states()
        try:
            yield
        finally:
            generators.restore(states)

    def _on_inspection(self) -> None:
        self._declare()
        self._to_keep = True

    def is_behind(self) -> bool:
        return self._history is not None and self._version < self._history.reached

    def _rates(self) -> list[float]:
        return [group.rate for group in self._groups if "lr" in group.options]

    def _count_records(self) -> None:
        if self._uncounted is not None and self.number == 0 and not self.read_only:
            self._uncounted[0].count_records(self._uncounted[1])
        self._uncounted = None

    def _leave(self) -> None:
        exit_on_error(self._finish)

    def _finish(self) -> None:
        if self.client._native.inherited:
            return
        failed = has_failed()
        if self._silence is not None:
            self._silence.end(show_last=True)
            if not failed:
                raise StateError(
                    "the script has ended before the step that the job had reached. If it decides "
                    "by its training loss, which a replacement does not know, use a validation"
                )
        if not failed and not self.read_only and not self._worker.embedded:
            self._count_records()
            if self.models.edited(buffers=self.count == 1):
                self.overwrite(tuple)
        if self._host is not None:
            self._host.close(failed=failed)
