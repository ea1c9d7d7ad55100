"""This worker's copy of the job's models: which version it shows, and how the script changed it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch

from tensorkeep._bags import Keys
from tensorkeep._client import Client
from tensorkeep._errors import StateError
from tensorkeep._tensors import EmbeddingTable
from tensorkeep.torch._common.arrays import Floats
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.declarations import Declaration
from tensorkeep.torch._model.dense import DenseState
from tensorkeep.torch._model.optimizer_guard import Guard
from tensorkeep.torch._model.parameter_groups import Group
from tensorkeep.torch._tables.forecast import Forecast
from tensorkeep.torch._tables.rows import Lookup, Prefetch, View
from tensorkeep.torch._tables.table import Table, Writes


class Driver(Protocol):
    """What runs the script's steps: a `Job`, or a rank of a prepared script."""

    def use(self) -> None:
        """The script is about to read a table."""

    def keep(self) -> int:
        """Has the job keep the version that the models show, and returns it."""

    def overwrite(self, writes: Writes) -> None:
        """Has one worker push the script's edits and then these, while the others wait."""


class _Request:
    def __init__(self, lookup: Lookup, fetch_all: Callable[[], None]) -> None:
        self.lookup = lookup
        self.rows: Floats | None = None
        self._fetch_all = fetch_all

    def __call__(self) -> Floats:
        if self.rows is None:
            self._fetch_all()
        assert self.rows is not None
        return self.rows


class Models:
    """An *edit* is a change that the script has made to a weight in place, since it was loaded."""

    def __init__(self, client: Client, driver: Driver) -> None:
        self.dense: list[DenseState] = []
        self.tables: list[Table] = []
        self.parameters: list[torch.Tensor] = []
        self.view = View(None)
        self.use, self.keep, self.overwrite = driver.use, driver.keep, driver.overwrite
        self._client = client
        self._guard = Guard()
        self._requests: list[weakref.ref[_Request]] = []

    @property
    def version(self) -> int | None:
        return self.view.version

    def adopt(self, declaration: Declaration, groups: Sequence[Group]) -> None:
        """Declares the tables. The dense state is the caller's to add."""
        self._guard.protect(named for group in groups for named in group.parameters())
        for group in groups:
            self.parameters += [parameter for _, parameter in group.parameters()]
            for weight in group.tables:
                declaration.table(weight.table, group.rule)
                weight.table.holder = self
                self.tables.append(weight.table)

    def check_is_new(self, groups: Sequence[Group]) -> None:
        known = {id(parameter) for parameter in self.parameters}
        for name, parameter in (named for group in groups for named in group.parameters()):
            if id(parameter) in known:
                raise StateError(
                    f"{name!r} is on the shards with its optimizer already, and cannot get "
                    "another. Prepare all of a model's optimizers before its first use"
                )

    def close(self) -> None:
        self._guard.close()

    def request(self, table: EmbeddingTable, keys: Keys) -> Callable[[], Floats]:
        request = _Request((table, keys), self.fetch_requested)
        self._requests.append(weakref.ref(request))
        return request

    def fetch_requested(self) -> None:
        """Fetches pending lookups. Call it before each push, whose changes they must not see."""
        waiting = [request for ref in self._requests if (request := ref()) is not None]
        if waiting:
            fetched = self.view.read([request.lookup for request in waiting])
            for request, rows in zip(waiting, fetched, strict=True):
                request.rows = rows
        self._requests = []

    @contextmanager
    def working_on(self, batch: Any, forecast: Forecast) -> Iterator[None]:
        """Starts to fetch the rows that the batch is likely to need, and learns from the guess."""
        view, likely = self.view, forecast.lookups(batch)
        guess = Prefetch(self._client, likely, view.version) if likely else None
        view.expect(guess)
        lookups = view.lookups = list[Lookup]()
        try:
            yield
        finally:
            view.lookups = None
        forecast.review(batch, lookups, guess)

    def read_rows_from(self, view: View) -> None:
        """Has the tables read from this view, and drops their edits."""
        self.fetch_requested()
        self.view = view
        for table in self.tables:
            table.refresh()

    def load_dense(self, version: int | None, *, for_step: bool = False) -> int:
        """Waits for that version, or takes the latest, and says which. Drops the dense edits."""
        if not self.dense:
            return self._client.pull({}, version=version).version
        return max(d.load_for_step(version) if for_step else d.load(version) for d in self.dense)

    def prefetch_dense(self, version: int) -> None:
        for dense in self.dense:
            dense.prefetch(version)

    def show(self, version: int) -> None:
        self.fetch_requested()
        self.load_dense(version)
        self.read_rows_from(View(version))

    def edited(self, *, buffers: bool = True) -> Sequence[str]:
        """The names of the tensors that have edits."""
        dense = [tensor.name for d in self.dense for tensor in d.edits(buffers=buffers)]
        return dense + [table.name for table in self.tables if len(table.edited_ids()) > 0]

    def has_gradients(self) -> bool:
        gradients = (parameter.grad for parameter in self.parameters)
        return any(gradient is not None and bool(gradient.any()) for gradient in gradients)

    def add_edits(self, update: Update) -> None:
        """Adds the edits to a step, where they apply ahead of its gradients."""
        for dense in self.dense:
            update.preset.update(dense.edits(buffers=False))
        for table in self.tables:
            if len(ids := table.edited_ids()) > 0:
                update.preset[table.stored] = ids, table.rows_of(ids)

    def edit_writes(self) -> Iterator[Update]:
        """The edits, as pushes of their own."""
        for dense in self.dense:
            if edits := dense.edits(buffers=True):
                yield Update(assign=dict(edits))
        for table in self.tables:
            yield from table.assignments(table.edited_ids(), table.rows_of)
