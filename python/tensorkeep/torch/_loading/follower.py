"""Keeps a model at its source's newest version, and each of its calls at one."""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from tensorkeep._errors import DataLossError, NotFoundError, RolledBackError
from tensorkeep.torch._loading.entries import Entries
from tensorkeep.torch._loading.saved import Source
from tensorkeep.torch._loading.server import forked
from tensorkeep.torch._loading.snapshot import Snapshot, take_snapshot

_VERSION_IS_GONE = (NotFoundError, DataLossError, RolledBackError)
_EXIT_WAIT = 2.0
_log = logging.getLogger("tensorkeep")
_followers: weakref.WeakSet[Follower] = weakref.WeakSet()


class Follower:
    """A thread of its own looks for new versions, until the follower is dropped. Thread-safe."""

    def __init__(self, entries: Entries, source: Source, first: Snapshot, timeout: float) -> None:
        self._entries, self._source, self._timeout = entries, source, timeout
        self._newest = first
        self._pinned: ContextVar[Snapshot | None] = ContextVar("pinned", default=None)
        self._answered: ContextVar[int | None] = ContextVar("answered", default=None)
        self.moving = threading.RLock()
        """Held while the next snapshot is made. A call takes it only if its version has gone."""
        self._is_looking = False
        self._stop: weakref.finalize[..., Follower] | None = None
        self._complaint = ""
        _followers.add(self)

    @property
    def snapshot(self) -> Snapshot:
        """The one that the present call began on, or else the newest."""
        return self._pinned.get() or self._newest

    def last_version(self) -> int:
        answered = self._answered.get()
        return self._newest.version if answered is None else answered

    def start(self) -> None:
        stop = threading.Event()
        arguments = weakref.ref(self), stop, self._source.period
        thread = threading.Thread(None, _keep_looking, "tensorkeep-follow", arguments, daemon=True)
        thread.start()
        self._is_looking = True
        self._stop = weakref.finalize(self, _stop_looking, thread, stop, os.getpid())

    @contextmanager
    def pin(self) -> Iterator[Snapshot]:
        if not self._is_looking:
            self._resume_after_fork()
        snapshot = self.snapshot
        token = self._pinned.set(snapshot)
        try:
            yield snapshot
        finally:
            self._pinned.reset(token)
        self._answered.set(snapshot.version)

    def call(self, method: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
        """Runs a method of the model at one version, and again at the next if that is pruned."""
        if self._pinned.get() is not None:
            return method(*args, **kwargs)
        deadline = time.monotonic() + self._timeout
        inputs = _Inputs((args, kwargs)) if self._newest.has_tables else None
        while True:
            snapshot = self._newest
            try:
                with self.pin() as snapshot:
                    result = method(*args, **kwargs)
                    snapshot.rows.fetch()  # The result may be rows that nothing has used yet.
                    return result
            except _VERSION_IS_GONE as error:
                if inputs is None or inputs.is_spent or time.monotonic() > deadline:
                    error.add_note("To have versions last, raise the job's --keep-checkpoints.")
                    raise
                if not self._move_past(snapshot):
                    raise
                args, kwargs = inputs.restore()

    def look(self) -> None:
        """Moves on if it can. If not, the model stays as it is, and a warning says why, once."""
        try:
            self._move()
            self._complaint = ""
        except Exception as error:  # The thread has to outlive whatever one version brings.
            is_exiting = self._stop is not None and not self._stop.alive
            if str(error) != self._complaint and not is_exiting:
                _log.warning("the model stays at %s: %s", self._newest.saved, error)
            self._complaint = str(error)

    def _move(self) -> None:
        with self.moving:
            present = self._newest
            self._newest = take_snapshot(self._entries, self._source, present.tensors, present)

    def _move_past(self, gone: Snapshot) -> bool:
        """False if the source has no other version."""
        with self.moving:
            if self._newest is gone:
                self._move()
            return self._newest is not gone

    def _resume_after_fork(self) -> None:
        if not self._source.survives_fork:
            raise forked()
        with self.moving:
            if not self._is_looking:
                self.look()
                self.start()


class _Inputs:
    """A call's arguments as they were, since a model may change them in place."""

    def __init__(self, arguments: object) -> None:
        self._leaves, self._structure = tree_flatten(arguments)
        self.is_spent = any(isinstance(leaf, Iterator) for leaf in self._leaves)
        """The call cannot be made again."""
        tensors = (x for x in self._leaves if type(x) is torch.Tensor and x.layout is torch.strided)
        self._copies = [(x, x.detach().clone()) for x in tensors if not x.is_nested]

    def restore(self) -> Any:
        for tensor, copy in self._copies:
            if ((tensor != copy) & ~(tensor.isnan() & copy.isnan())).any():
                tensor.detach().copy_(copy)
        return tree_unflatten(self._leaves, self._structure)


def _keep_looking(reference: weakref.ref[Follower], stop: threading.Event, period: float) -> None:
    while not stop.wait(period) and (follower := reference()) is not None:
        follower.look()
        del follower


def _stop_looking(thread: threading.Thread, stop: threading.Event, owner: int) -> None:
    """Waits a little, as the process should not exit around a thread that reads files."""
    if os.getpid() == owner:
        stop.set()
        if thread is not threading.current_thread():
            thread.join(_EXIT_WAIT)


@atexit.register
def _stop_all() -> None:
    """Runs before the clients close, as it is registered later."""
    for follower in list(_followers):
        if follower._stop is not None:
            follower._stop()


class _Fork(threading.local):
    """Keeps followers still during a fork: a child would inherit the locks of a read under way."""

    def before(self) -> None:
        self._still = [each for each in list(_followers) if each._source.survives_fork]
        for follower in sorted(self._still, key=id):
            follower.moving.acquire()

    def in_parent(self) -> None:
        while self._still:
            self._still.pop().moving.release()

    def in_child(self) -> None:
        self._still = []
        for follower in _followers:
            follower.moving, follower._is_looking = threading.RLock(), False


_fork = _Fork()
os.register_at_fork(
    before=_fork.before, after_in_parent=_fork.in_parent, after_in_child=_fork.in_child
)
