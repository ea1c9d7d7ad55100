"""A process's place in a job that runs a script. It knows nothing of PyTorch."""

from __future__ import annotations

import atexit
import functools
import os
import weakref
from collections.abc import Callable

from tensorkeep import _core
from tensorkeep._arrays import Precision
from tensorkeep._client import Client, connect
from tensorkeep._cluster import LocalCluster
from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep._following import FollowingStage
from tensorkeep._order import Order, Shuffle, derive_seed
from tensorkeep._stages import Stage

# For calls that wait on a checkpoint, or on a worker that is catching up.
LONG_WAIT = 4 * 3600.0
# How many minibatches are shuffled as one, unless the script says.
_DEFAULT_RUN = 16
# What a step had by default when stages were stored in format 1.
_FORMAT_1_STEP = 4


@functools.cache
def _workers_of_process() -> weakref.WeakSet[Worker]:
    return weakref.WeakSet()


class Worker:
    """Joins the job at `address`, or the one that launched it, or else starts a temporary one.

    `run` names the script's run. A job that has finished one starts the stages again under another.
    """

    def __init__(
        self,
        address: str | None = None,
        run: str = "",
        transfer: Precision = "float32",
        timeout: float = 300.0,
    ) -> None:
        launcher = os.environ.get("TENSORKEEP_ADDRESS")
        self.embedded = None if address or launcher else LocalCluster(mode="sync")
        address = self.embedded.address if self.embedded else address
        self.client: Client = connect(address, transfer=transfer, timeout=timeout)
        own = os.environ if self.client.address == launcher else {}
        worker_id = own.get("TENSORKEEP_WORKER_ID")
        self.launched = worker_id is not None
        self.init_from = own.get("TENSORKEEP_INIT_FROM")
        self.run = own.get("TENSORKEEP_RUN", "") + run
        self.session = _core.ScriptSession(
            self.client.address, None if worker_id is None else int(worker_id), self.run
        )
        atexit.register(self.session.close)
        self.stages = 0
        """How many this worker has begun."""
        self.broken_off: Stage | None = None
        """A stage whose loop has been left, by a break or by an exception."""
        self._kept: set[int] = set()
        for earlier in _workers_of_process():
            earlier._make_way_for(self)
        _workers_of_process().add(self)

        state = self.session.get_run()
        self.served = state is None
        self.read_only = state is None or state.read_only
        self.first_version = state.first_version if state else None
        """Of the run, unless it is yet to begin."""
        self.format_1 = state is not None and state.stages > 0 and state.first_workers == 0
        """The run was begun with other defaults, and goes on with them."""
        recorded = state.first_workers if state else 0
        self.first_workers = recorded or int(os.environ.get("WORLD_SIZE", "1"))
        """How many workers the job had when the run began."""

    def run_state(self) -> _core.RunState:
        state = self.session.get_run()
        if state is None:
            raise StateError("`tensorkeep serve` only answers reads, and runs no script")
        return state

    def is_first_here(self) -> bool:
        """Whether the job has gone no further through the script than this worker has."""
        return not self.read_only and self.run_state().stages <= self.stages

    def keep(self, version: int) -> None:
        """Has the job keep a version for good, unless it is past it, as it is only if one has."""
        if version in self._kept or self.read_only or self.client.version() != version:
            return
        try:
            with connect(self.client.address, timeout=LONG_WAIT) as slow_client:
                slow_client.checkpoint(f"kept-{version}")
        except StateError as error:
            if "already has the tag" not in str(error):
                raise
        self._kept.add(version)

    def train(
        self,
        size: int,
        batch_size: int,
        *,
        epochs: int = 1,
        shuffle: Shuffle = "none",
        batches_per_step: int | None = None,
        batches_per_task: int | None = None,
        drop_last: bool = False,
        group: MakeStage | None = None,
        data: str = "",
    ) -> Stage:
        """With a `group`, that makes the stage, and the workers train by all-reduce."""
        kept = size - size % batch_size if drop_last and batch_size > 0 else size
        spec = _spec("train", kept, batch_size, shuffle, batches_per_task, data)
        if batches_per_step is None:
            batches_per_step = _FORMAT_1_STEP if self.format_1 else self.first_workers
        spec.epochs, spec.batches_per_step = epochs, batches_per_step
        spec.all_reduce = group is not None
        return self._begin(spec, shuffle, group or Stage, left_out=size - kept)

    def follow(
        self, inspect: Callable[[str], int], batch_size: int, *, batches_per_step: int | None = None
    ) -> Stage:
        """Training without end. `inspect(path)` counts a file's records, or raises."""
        spec = _spec("train", 1, batch_size, "none", None, "")
        spec.follows = True
        spec.batches_per_step = self.first_workers if batches_per_step is None else batches_per_step
        return self._begin(spec, "none", functools.partial(FollowingStage, inspect))

    def read(
        self, size: int, batch_size: int, *, batches_per_task: int | None = None, data: str = ""
    ) -> Stage:
        """One pass in order that pushes nothing: an evaluation, or a prediction."""
        spec = _spec("read", size, batch_size, "none", batches_per_task, data)
        return self._begin(spec, "none", Stage)

    def once(self, data: str = "") -> Stage:
        """One minibatch for one worker, which may push as it likes. All must give one `data`."""
        return self._begin(_spec("once", 1, 1, "none", None, data), "none", Stage)

    def close(self) -> None:
        _workers_of_process().discard(self)
        self.session.close()
        self.client.close()
        if self.embedded:
            self.embedded.close()

    def _make_way_for(self, later: Worker) -> None:
        """A process that begins another run, as a notebook does after an error, gives this up."""
        is_next_run = later.client.address == self.client.address and later.run != self.run
        if is_next_run and self.broken_off is not None and not self.launched:
            self.broken_off.leave()

    def _begin(
        self, spec: _core.StageSpec, shuffle: Shuffle, make: MakeStage, left_out: int = 0
    ) -> Stage:
        spec.first_version, spec.first_workers = self.client.version(), self.first_workers
        seed = derive_seed(self.client.seed, self.run, self.stages)
        order = Order(spec.records, spec.batch_size, shuffle, spec.batches_per_task, seed, left_out)
        stage = make(self, self.stages, spec, order)
        self.stages += 1
        return stage


MakeStage = Callable[[Worker, int, _core.StageSpec, Order], Stage]


def _spec(
    kind: str, size: int, batch_size: int, shuffle: Shuffle, batches_per_task: int | None, data: str
) -> _core.StageSpec:
    if shuffle not in ("none", "records", "tasks"):
        raise InvalidArgumentError(f"shuffle 'records' or 'tasks', not {shuffle!r}")
    if batches_per_task is None:
        batches_per_task = _DEFAULT_RUN if shuffle == "tasks" else 0
    elif batches_per_task < 1:
        raise InvalidArgumentError(f"a task has at least 1 minibatch, not {batches_per_task}")
    spec = _core.StageSpec()
    spec.kind, spec.records, spec.batch_size = kind, size, batch_size
    spec.shuffle, spec.batches_per_task, spec.data = shuffle, batches_per_task, data
    return spec
