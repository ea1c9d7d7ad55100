"""`Job`, through which a script with its own loop joins a job and runs its stages."""

from __future__ import annotations

import atexit
import numbers
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any, Literal, Self, SupportsFloat, TypeVar

import numpy as np
import torch
from torch import nn

from tensorkeep._arrays import Precision
from tensorkeep._client import Client
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep._optimizers import Optimizer as Rule
from tensorkeep._order import Indices, Shuffle, derive_seed
from tensorkeep._stages import Minibatch, Stage
from tensorkeep._worker import Worker
from tensorkeep.torch._all_reduce.collectives import Backend, check_backend
from tensorkeep.torch._all_reduce.group import AllReduce, GroupStage
from tensorkeep.torch._all_reduce.replica import DenseOnWorkers
from tensorkeep.torch._common.exit import exit_on_error, has_failed
from tensorkeep.torch._common.generators import seed_all
from tensorkeep.torch._embedding import lookups_of
from tensorkeep.torch._files import Files
from tensorkeep.torch._job.cursor import Cursor, Turn
from tensorkeep.torch._job.followed import FollowedFiles, scores_of
from tensorkeep.torch._job.loader import Collate, Data, Loaded, Loader, Source
from tensorkeep.torch._job.loops import Inputs, read_batches, training_batches
from tensorkeep.torch._job.optimizer import Optimizer
from tensorkeep.torch._job.schedule import Schedule
from tensorkeep.torch._job.twins import Twins
from tensorkeep.torch._metrics import Metrics, Scorer
from tensorkeep.torch._model.declarations import Declaration, Names, find_padding_marks
from tensorkeep.torch._model.dense import DenseOnShards, DenseState, persistent_buffers
from tensorkeep.torch._model.models import Models
from tensorkeep.torch._model.parameter_groups import make_groups, names_of
from tensorkeep.torch._tables.table import Writes
from tensorkeep.torch._watch import watch

Built = TypeVar("Built")


class Job:
    """Joins the job at `address`, or the one that launched this process, or starts a temporary one.

    `batches`, `evaluate`, `predict` and `once` are stages. Every worker must call the same ones in
    the same order, and a replacement passes through those that have finished. To run a script
    again on one job, give it another `run`. `threads` becomes torch's thread count, which changes
    how sums round; None leaves it to the environment. Training rounds rows and gradients to
    `transfer` on their way; `evaluate`, `predict`, `at` and `save_to` read exact rows.
    """

    def __init__(
        self,
        address: str | None = None,
        run: str = "",
        *,
        threads: int | None = 1,
        transfer: Precision = "float32",
    ):
        if threads is not None:
            torch.set_num_threads(threads)
        self._worker = Worker(address, run, transfer)
        self._models = Models(self._worker.client, _Driver(self))
        self._cursor = Cursor(self._worker, self._models)
        self._names = Names()
        self._modules: list[nn.Module] = []
        self._all_reduce: AllReduce | None = None
        self._builds = 0
        self._stage: Stage | None = None
        self._broken_off = False
        self._at: int | None = None
        atexit.register(self._leave_at_exit)

    @property
    def client(self) -> Client:
        return self._worker.client

    @property
    def step(self) -> int:
        """How many training steps the job, with all of its workers, had taken before this one."""
        return self._cursor.step

    @property
    def minibatch(self) -> Minibatch:
        """The identity of the batch that `batches` has just yielded."""
        return self._turn("job.minibatch").minibatch

    def build(self, factory: Callable[..., Built], /, *args: Any, **kwargs: Any) -> Built:
        """Calls `factory` with all generators seeded, so that every worker gets the same model."""
        seed_all(derive_seed(self.client.seed, "build", self._builds))
        self._builds += 1
        return factory(*args, **kwargs)

    def optimizer(
        self,
        model: nn.Module,
        *,
        dense: Rule | None = None,
        sparse: Rule | None = None,
        groups: Iterable[Mapping[str, Any]] = (),
        local_steps: int = 1,
        follow_schedulers: bool | None = None,
        prefix: str = "",
        all_reduce: Backend | None = None,
        all_reduce_timeout: float = 30.0,
    ) -> Optimizer:
        """Declares the model's tables, parameters and buffers, and loads the job's values into it.

        A group is a dict of "params" and either an "optimizer" or settings that replace those of
        `dense` and `sparse`. `prefix` goes before the names of parameters and buffers. With
        `all_reduce`, a backend such as "gloo", the workers keep and step the dense parameters.
        """
        self._between_stages("job.optimizer")
        cursor = self._cursor
        if local_steps < 1 or (local_steps > 1 and cursor.sync):
            raise InvalidArgumentError("local_steps is at least 1, and more only in async mode")
        made = make_groups(model, dense, sparse, groups, prefix)
        buffers = persistent_buffers(model, prefix)
        if all_reduce is not None:
            if not cursor.sync or self._all_reduce is not None:
                raise InvalidArgumentError("all_reduce is for one optimizer of a job in sync mode")
            check_backend(all_reduce)
        worker = self._worker
        names = names_of(made) + [buffer.name for buffer in buffers]
        suffix = (
            "" if worker.format_1 or worker.read_only else self._names.suffix_for(prefix, names)
        )
        declaration = Declaration(self.client, names, suffix, may_create=worker.is_first_here())
        state: DenseState
        if all_reduce is None:
            state = DenseOnShards(self.client, declaration, made, buffers, local_steps)
        else:
            state = DenseOnWorkers(self.client, declaration, made, buffers)
            self._all_reduce = AllReduce(state, all_reduce, all_reduce_timeout)
        self._models.adopt(declaration, made)
        if follow_schedulers is None and worker.format_1:
            follow_schedulers = True
        schedule = Schedule(cursor.scheduled_step, cursor, follow_schedulers)
        cursor.schedules.append(schedule)
        self._modules.append(model)
        cursor.adopt(state)
        if worker.served:
            watch(model, lambda: None if cursor.pinned else cursor.refresh())
        if (source := worker.init_from) is not None:
            self._overwrite(lambda: declaration.writes_from(source))
        return Optimizer(cursor, made, state, schedule, self._leave_broken_loop)

    def batches(
        self,
        data: Data,
        batch_size: int,
        *,
        epochs: int = 1,
        shuffle: bool | Literal["records", "tasks"] = False,
        batches_per_step: int | None = None,
        batches_per_task: int | None = None,
        drop_last: bool = False,
        prefetch: Inputs | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        **loader_options: Any,
    ) -> Generator[Any, None, None]:
        """This worker's share of the training batches. Each takes at most one optimizer step.

        `shuffle=True` shuffles the records of a data set, and the tasks of `Files`.
        `prefetch(batch)` maps embedding modules to the inputs that they will be called with.
        """
        self._between_stages("job.batches")
        source = Source(data, Loader(collate_fn, num_workers, loader_options))
        self._cursor.check_may_push()
        self._before_stage()
        stage = self._worker.train(
            len(data),
            batch_size,
            epochs=epochs,
            shuffle=_shuffle(shuffle, data),
            batches_per_step=batches_per_step,
            batches_per_task=batches_per_task,
            drop_last=drop_last,
            group=partial(GroupStage, self._all_reduce) if self._all_reduce else None,
            data=source.fingerprint(),
        )
        yield from self._train(stage, source.load(stage), prefetch)

    def follow(
        self,
        open_file: Callable[[str], Data],
        batch_size: int,
        *,
        batches_per_step: int | None = None,
        prefetch: Inputs | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        **loader_options: Any,
    ) -> Generator[Any, None, None]:
        """As `batches`, without end, over the files of `tensorkeep train --data FOLDER --follow`.

        `open_file(path)` gives one file's data set. A file for which it, a record or `collate_fn`
        raises is named and left out.
        """
        self._between_stages("job.follow")
        files = FollowedFiles(open_file, collate_fn, batch_size)
        loader = Loader(collate_fn, num_workers, loader_options)
        if self._all_reduce is not None:
            raise InvalidArgumentError(
                "job.follow keeps dense state on the shards: drop all_reduce"
            )
        self._cursor.check_may_push()
        self._before_stage()
        stage = self._worker.follow(files.inspect, batch_size, batches_per_step=batches_per_step)
        yield from self._train(stage, loader.load(stage, files.records_of), prefetch)

    def report_scores(self, logits: torch.Tensor, labels: torch.Tensor) -> None:
        """In `follow`: the batch's outputs and 0/1 labels, for the job's AUC and calibration."""
        self._turn("job.report_scores").scores = scores_of(logits, labels)

    def report_loss(self, loss: torch.Tensor | SupportsFloat) -> None:
        """The batch's mean loss, for the job's status and its metrics."""
        value = loss.detach() if isinstance(loss, torch.Tensor) else loss
        self._turn("job.report_loss").loss = float(value)

    def stop(self) -> None:
        """Ends this loop of batches early on all workers, with success. A few more may come."""
        self._turn("job.stop").stage.stop()

    def prefetch(self, inputs: Mapping[nn.Module, Any]) -> None:
        """In the script's own loop: fetches the rows for the step after the coming `step()`."""
        self._between_stages("job.prefetch", or_alone=True)
        self._cursor.prefetch(lookups_of(inputs))

    def evaluate(
        self,
        model: nn.Module,
        data: Data,
        function: Callable[[Any], tuple[Any, Any]],
        metrics: Metrics,
        *,
        batch_size: int,
        batches_per_task: int | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        **loader_options: Any,
    ) -> dict[str, Any]:
        """Scores the model; `function(batch)` gives (output, label). All workers get the result."""
        self._between_stages("job.evaluate")
        scorer = Scorer(metrics)
        source = Source(data, Loader(collate_fn, num_workers, loader_options))
        with self._reading(model, source, batch_size, batches_per_task) as (stage, loader):
            for minibatch, result in read_batches(self._cursor, stage, loader, function, self._at):
                stage.finish(minibatch, sums=scorer.measure(result))
        scores = scorer.finish(stage.sums)
        stage.publish({name: float(x) for name, x in scores.items() if isinstance(x, numbers.Real)})
        return scores

    def predict(
        self,
        model: nn.Module,
        data: Data,
        function: Callable[[Any], Any],
        sink: Callable[[str, Indices, list[Any]], object],
        *,
        batch_size: int,
        batches_per_task: int | None = None,
        collate_fn: Collate | None = None,
        num_workers: int = 0,
        **loader_options: Any,
    ) -> None:
        """Calls `sink(key, indices, outputs)` at least once for each task, always with its key.

        `outputs` has `function(batch)` for each of the task's batches.
        """
        self._between_stages("job.predict")
        source = Source(data, Loader(collate_fn, num_workers, loader_options))
        indices, outputs = [], []
        with self._reading(model, source, batch_size, batches_per_task) as (stage, loader):
            for minibatch, output in read_batches(self._cursor, stage, loader, function, self._at):
                indices.append(minibatch.indices)
                outputs.append(output)
                if minibatch.ends_task:
                    sink(minibatch.task_key, np.concatenate(indices), outputs)
                    indices, outputs = [], []
                stage.finish(minibatch)

    def once(self, function: Callable[[], object]) -> None:
        """One worker calls `function` while the others wait. If that one dies, another calls it."""
        self._between_stages("job.once")
        self._before_stage()
        self._once(function)

    @contextmanager
    def at(self, version: int) -> Iterator[None]:
        """Inside, the models are exactly that version, for `evaluate` and `predict` too.

        No gradients are taken.
        """
        self._leave_broken_loop()
        outer = self._at
        with ExitStack() as stack:
            for dense in self._models.dense:
                stack.enter_context(dense.set_aside())
            stack.enter_context(self._cursor.pin())
            stack.enter_context(torch.no_grad())
            self._cursor.show(version)
            self._at = version
            try:
                yield
            finally:
                self._at = outer

    def load_from(
        self,
        model: nn.Module,
        plain: nn.Module | Mapping[str, Any],
        *,
        ids: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        """Gives the job the values of a plain twin of `model`, or of that twin's state dict.

        Row i has the id i, or `ids[table name][i]`. It is a stage, unless inside `once`.
        """
        self._between_stages("job.load_from", or_alone=True)
        twins = self._twins(model, plain, ids)
        self._overwrite(lambda: twins.load(self._cursor))

    def save_to(
        self, model: nn.Module, plain: nn.Module, *, ids: Mapping[str, torch.Tensor] | None = None
    ) -> None:
        """Fills a plain twin of `model`, at the version of an enclosing `at` or the present one."""
        twins = self._twins(model, plain, ids)
        if self._cursor.pinned:
            twins.save(plain)
            return
        self._between_stages("job.save_to", or_alone=True)
        self._write_edits()
        self._cursor.refresh()
        with self._cursor.pin():
            self._cursor.show(self._models.version)
            twins.save(plain)

    def close(self) -> None:
        """Leaves the job. A `break` that no other call has followed ends the training here."""
        self._close(failed=sys.exception() is not None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._close(failed=error_type is not None)

    def _close(self, *, failed: bool) -> None:
        atexit.unregister(self._leave_at_exit)
        try:
            if not failed:
                self._leave_broken_loop()
                self._finish()
        finally:
            self._models.close()
            self._worker.close()

    def _leave_at_exit(self) -> None:
        if not has_failed() and not self.client._native.inherited:
            exit_on_error(self._finish)

    def _finish(self) -> None:
        self._cursor.await_push()
        if self._stage is None:
            self._write_edits()
        if self._cursor.held_back is not None:
            self._cursor.held_back = None
            raise StateError(
                "this rank's last step has not been applied: its predecessor had filled the slot, "
                "and no further step has followed"
            )

    def _train(
        self,
        stage: Stage,
        loading: AbstractContextManager[Iterator[Loaded | None]],
        prefetch: Inputs | None,
    ) -> Generator[Any, None, None]:
        self._stage = stage
        try:
            with loading as loader:
                yield from training_batches(self._cursor, stage, loader, prefetch)
        except GeneratorExit:
            # A break and a crash look alike from here, and a crash must not end the training.
            self._broken_off, self._worker.broken_off = True, stage
            raise
        self._end_stage(stage)
        self._cursor.after_loop = True

    def _before_stage(self) -> None:
        """Keeps the version that the script has seen, for the workers that come later."""
        self._write_edits()
        if self._cursor.shared and self._modules and not self._cursor.pinned:
            self._worker.keep(self._cursor.version)

    def _write_edits(self) -> None:
        # A job stored in format 1 dropped edits, and has no stage for them.
        ignored = self._cursor.pinned or self._worker.format_1 or self._worker.read_only
        if not ignored and self._models.edited():
            self._overwrite(tuple)

    def _overwrite(self, writes: Writes) -> None:
        """Pushes `writes` in a stage, so that no replacement repeats them over later training."""
        self._between_stages("loading a table", or_alone=True)
        cursor = self._cursor
        cursor.check_may_push()
        edits = [] if self._worker.format_1 else list(self._models.edit_writes())

        def push() -> None:
            cursor.overwrite(edits)
            cursor.overwrite(writes())

        if cursor.alone:
            push()
            find_padding_marks(self.client, self._models.tables)
            return
        if cursor.shared:
            self._worker.keep(cursor.version)
        self._once(push)

    def _once(self, function: Callable[[], object]) -> None:
        stage = self._stage = self._worker.once()
        while (minibatch := stage.take()) is not None:
            self._cursor.alone = True
            try:
                self._cursor.refresh()
                seed_all(minibatch.seed)
                function()
                self._write_edits()
            finally:
                self._cursor.alone = False
            stage.finish(minibatch)
        find_padding_marks(self.client, self._models.tables)
        self._end_stage(stage)

    @contextmanager
    def _reading(
        self, model: nn.Module, source: Source, batch_size: int, batches_per_task: int | None
    ) -> Iterator[tuple[Stage, Iterator[Loaded | None]]]:
        self._write_edits()
        stage = self._stage = self._worker.read(
            len(source.data),
            batch_size,
            batches_per_task=batches_per_task,
            data=source.fingerprint(),
        )
        modes = [(module, module.training) for module in model.modules()]
        model.eval()
        try:
            with self._cursor.pin(), torch.no_grad(), source.load(stage) as loader:
                yield stage, loader
        finally:
            for module, training in modes:
                module.training = training
        self._end_stage(stage)

    def _twins(
        self,
        model: nn.Module,
        plain: nn.Module | Mapping[str, Any],
        ids: Mapping[str, torch.Tensor] | None,
    ) -> Twins:
        if not any(model is module for declared in self._modules for module in declared.modules()):
            raise StateError(
                "the model has not been declared: call job.optimizer(model, ...) first"
            )
        return Twins(model, plain, ids or {})

    def _turn(self, caller: str) -> Turn:
        if self._cursor.turn is None:
            raise StateError(f"{caller} belongs inside a loop over job.batches")
        return self._cursor.turn

    def _between_stages(self, caller: str, *, or_alone: bool = False) -> None:
        self._leave_broken_loop()
        if self._stage is not None and not (or_alone and self._cursor.alone):
            raise StateError(
                f"{caller} was called while a stage is under way, or after one has failed. "
                "Call it after the loop over job.batches, where every worker comes by. "
                "If you break out of a loop whose iterator you keep, close() that first."
            )

    def _leave_broken_loop(self) -> None:
        # An exception has ended the loop too, if this call comes from its handler or a `finally`.
        if sys.exception() is not None:
            self._broken_off = False
        if self._broken_off and self._stage is not None:
            self._broken_off = False
            self._cursor.await_push()  # If it has failed, its slot must not be filled.
            self._stage.leave()
            self._end_stage(self._stage)

    def _end_stage(self, stage: Stage) -> None:
        self._stage = self._worker.broken_off = None
        self._cursor.end_stage(stage)
        if self._at is not None:
            self._cursor.show(self._at)
        # Workers have drawn different numbers in the stage, and go on to run the same code.
        seed_all(derive_seed(self.client.seed, self._worker.run, "after", self._worker.stages))


class _Driver:
    """A job, as its models need it."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def overwrite(self, writes: Writes) -> None:
        self._job._overwrite(writes)

    def use(self) -> None:
        pass

    def keep(self) -> int:
        version = self._job._models.version
        version = self._job.client.version() if version is None else version
        self._job._worker.keep(version)
        return version


def _shuffle(shuffle: bool | Literal["records", "tasks"], data: Data) -> Shuffle:
    if shuffle is True:
        return "tasks" if isinstance(data, Files) else "records"
    return shuffle or "none"
