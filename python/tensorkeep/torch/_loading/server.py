"""Reads the versions of `tensorkeep serve`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import Floats, Ids, read_at
from tensorkeep._client import connect
from tensorkeep._credentials import Credentials
from tensorkeep._errors import (
    Error,
    InvalidArgumentError,
    NotFoundError,
    RolledBackError,
    StateError,
    UnavailableError,
)
from tensorkeep._model import Rows
from tensorkeep.torch._common.arrays import NO_IDS
from tensorkeep.torch._loading.saved import Saved, Spec

_Known = dict[tuple[str, Spec], _core.Tensor]
"""A connection's declarations. Each takes round trips, which a switch should not repeat."""


def forked() -> StateError:
    return StateError(
        "this model was loaded from `tensorkeep serve` before a fork, which a connection does not "
        "survive. Load it in each worker and not in their parent, as gunicorn does without "
        "--preload; or load it from the job directory, which a forked worker can read"
    )


class Server:
    period = 0.2
    survives_fork = False

    def __init__(
        self, address: str, version: int | None, timeout: float, credentials: Credentials | None
    ) -> None:
        self._address, self._version = address, version
        self._timeout, self._credentials = timeout, credentials
        self._connect()
        # A session takes only the environment's credentials. Without this check, a job's shards
        # still give exactly one version or an error.
        if credentials is None:
            with closing(_core.ScriptSession(address, None, "")) as session:
                if session.get_run() is not None:
                    raise InvalidArgumentError(
                        f"{address} is a running job, whose versions do not last. Load its job "
                        "directory, or the address of a `tensorkeep serve` on that"
                    )

    def open(self) -> Saved:
        try:
            return self._open()
        except RolledBackError:  # The address now has the server of another job.
            self._connect()
            return self._open()

    def _open(self) -> Saved:
        version = self._client.lowest_version() if self._version is None else self._version
        return _Served(self._address, version, self._client, self._known)

    def _connect(self) -> None:
        wait = self._timeout
        self._client = connect(
            self._address, timeout=wait, connect_timeout=wait, credentials=self._credentials
        )._native
        self._known: _Known = {}


class _Served(Saved):
    """The server lists the tensors of its present version only, so `specs` may have too many."""

    is_local = False

    def __init__(self, address: str, version: int, client: _core.Client, known: _Known) -> None:
        self._client, self._known, self._at = client, known, read_at(version, None)
        self._listed = {spec.name: spec for spec in client.tensors()}
        self._declared: dict[str, _core.Tensor] = {}
        specs = {name: Spec(s.is_table, tuple(s.shape)) for name, s in self._listed.items()}
        super().__init__(address, version, specs)

    def dense(self, names: Sequence[str]) -> list[Floats]:
        return self._pull((), names)[1]

    def rows(self, lookups: Sequence[tuple[str, Ids]]) -> list[Floats]:
        rows, samples = self._pull(lookups, list(self.samples))
        if not self._are_samples(samples):
            raise self._replaced()
        return rows

    def count_rows(self, table: str) -> int:
        return self._client.count_rows(self._tensor(table), self._at)

    def scan(self, table: str) -> Iterator[Rows]:
        self._check_process()
        for _, _, ids, _, values in self._client.read_model(self._at, [(table, NO_IDS)]):
            yield Rows(ids, values.reshape(len(ids), *self.specs[table].shape))

    def has(self, name: str) -> bool:
        try:
            return name in self.specs and bool(self.dense([name]))
        except NotFoundError:
            return False

    def _pull(
        self, lookups: Sequence[tuple[str, Ids]], names: Sequence[str]
    ) -> tuple[list[Floats], list[Floats]]:
        self._check_process()
        rows: list[_core.RowRead] = [
            (self._tensor(name), ids, None, self._empty(name, len(ids))) for name, ids in lookups
        ]
        dense = [(_core.DenseCopy(self._tensor(name)), self._empty(name)) for name in names]
        if rows or dense:
            try:
                self._client.pull(rows, dense, self._at, True)
            except Error as error:
                if not isinstance(error, UnavailableError):
                    self._known.clear()  # A table may have been dropped and made again.
                raise
        return [read[-1] for read in rows], [values for _, values in dense]

    def _empty(self, name: str, *count: int) -> Floats:
        return np.empty((*count, *self.specs[name].shape), np.float32)

    def _tensor(self, name: str) -> _core.Tensor:
        if name not in self._declared:
            key = name, self.specs[name]
            tensor = self._known.get(key) or self._client.declare(self._listed[name], None)
            self._declared[name] = self._known[key] = tensor
        return self._declared[name]

    def _check_process(self) -> None:
        if self._client.inherited:
            raise forked()
