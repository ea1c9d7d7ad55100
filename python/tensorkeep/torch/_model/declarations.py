"""Gives a model's tensors their names on the shards, and declares them."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tensorkeep._checkpoint import INTERNAL_PREFIX, open_checkpoint
from tensorkeep._client import Client
from tensorkeep._errors import InvalidArgumentError, NotFoundError, StateError
from tensorkeep._optimizers import SGD
from tensorkeep._optimizers import Optimizer as Rule
from tensorkeep._tensors import DenseTensor
from tensorkeep.torch._common.arrays import Floats
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._model.marks import padding_mark_name, plain_name, size_mark_name
from tensorkeep.torch._tables.table import Table


class Names:
    """Tells the models of one process apart, so that a new one inherits nothing from an earlier."""

    def __init__(self) -> None:
        self._uses: Counter[tuple[str, str]] = Counter()

    def suffix_for(self, prefix: str, names: Iterable[str]) -> str:
        """Empty for the first model to have these names, and "#2" for the second."""
        keys = [(prefix, plain_name(name)) for name in names]
        number = 1 + max((self._uses[key] for key in keys), default=0)
        for key in keys:
            self._uses[key] = number
        return "" if number == 1 else f"#{number}"


class Declaration:
    """Declares one model's tensors. Unless it `may_create` them, the shards must have them all.

    A tensor that is there keeps its values. Its learning rate may differ, as each step brings one.
    """

    def __init__(
        self, client: Client, names: Sequence[str], suffix: str, *, may_create: bool
    ) -> None:
        self._client = client
        self._suffix = suffix
        self._may_create = may_create
        self._found = {plain_name(spec.name): spec for spec in client._native.tensors()}
        self._dense: list[DenseTensor] = []
        self._tables: list[Table] = []
        missing = [name for name in names if plain_name(name) + suffix not in self._found]
        if missing and not may_create:
            known = sorted(name for name in self._found if not name.startswith(INTERNAL_PREFIX))
            raise NotFoundError(
                f"the job's model has no {some(missing)}; it has {some(known)}. Give the "
                "script's tensors the names that they were trained under, or use a new --job-dir"
            )

    def dense(self, name: str, values: Floats, rule: Rule) -> DenseTensor:
        name, rule = self._as_stored(name, rule)
        self._dense.append(self._client.dense_tensor(name, values, rule))
        return self._dense[-1]

    def table(self, table: Table, rule: Rule) -> None:
        if table.initializer is None:
            raise StateError(
                f"the table {table.name!r} was initialized on the meta device, which keeps no "
                "trace of how. Call nn.init.normal_ or uniform_ on it after tk.torch.prepare"
            )
        name, rule = self._as_stored(table.name, rule)
        table.stored = self._client.embedding_table(
            name,
            table.dim,
            rule,
            table.initializer,
            storage=table.storage,
            retention=table.retention,
        )
        table.fixed_version = None
        table.has_padding_row = padding_mark_name(name) in self._found
        self._tables.append(table)
        # The shards' tables have no size, and `tk.torch.load` has to refuse a model of another.
        if self._may_create and table.size and (mark := size_mark_name(name, table.size)):
            self._client.dense_tensor(mark, np.zeros(1), SGD())

    def writes_from(self, job_dir: str) -> Iterator[Update]:
        """The pushes that give all that has been declared the weights of another job."""
        with open_checkpoint(job_dir) as source:
            shapes = {**source.dense_tensors, **{n: (dim,) for n, dim in source.tables.items()}}
            names = {plain_name(name): name for name in shapes}

            def find(name: str, shape: tuple[int, ...]) -> str:
                found = names.get(plain_name(name).removesuffix(self._suffix))
                if found is None or shapes[found] != shape:
                    raise InvalidArgumentError(
                        f"--init-from {job_dir} has no {name!r} of shape {shape}; it has "
                        f"{some([f'{n} {shapes[n]}' for n in shapes])}"
                    )
                return found

            tables = [(table, find(table.name, (table.dim,))) for table in self._tables]
            yield Update(assign={t: source.dense(find(t.name, t.shape)) for t in self._dense})
            for table, name in tables:
                if padding_mark_name(name) in source._saved:
                    yield padding_mark(table)
                for rows in source.scan(name):
                    yield Update(assign={table.stored: tuple(rows)})

    def _as_stored(self, name: str, rule: Rule) -> tuple[str, Rule]:
        name = plain_name(name) + self._suffix
        if (spec := self._found.get(name)) is None:
            return name, rule
        return spec.name, dataclasses.replace(rule, lr=spec.learning_rate)


def padding_mark(table: Table) -> Update:
    """Has every worker read a sizeless table's padding row from the shards, and not as zeros."""
    name = padding_mark_name(table.declared().name)
    return Update(prelude=lambda client: client.dense_tensor(name, np.zeros(1), SGD()))


def find_padding_marks(client: Client, tables: Sequence[Table]) -> None:
    if sizeless := [table for table in tables if table.size is None and table.stored]:
        names = {spec.name for spec in client._native.tensors()}
        for table in sizeless:
            assert table.stored is not None
            table.has_padding_row = padding_mark_name(table.stored.name) in names


def some(names: Sequence[str]) -> str:
    most = 8
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more if names else "none"
