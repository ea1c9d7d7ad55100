"""Handles to the tensors that a client has declared. They hash and compare by identity."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorkeep import _core
from tensorkeep._arrays import ArrayLike, Floats, Precision, as_output, read_at
from tensorkeep._bags import Bags, Keys, as_keys, native_keys, shape_of_rows
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._initializers import Initializer
from tensorkeep._model import Rows
from tensorkeep._optimizers import Optimizer
from tensorkeep._retention import Retention
from tensorkeep._search import Excluded, Neighbours, Similarity, search


class _Declared:
    def __init__(
        self, client: _core.Client, native: _core.Tensor, name: str, optimizer: Optimizer
    ) -> None:
        self._client = client
        self._native = native
        self._name = name
        self._optimizer = optimizer

    @property
    def name(self) -> str:
        return self._name

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer


class EmbeddingTable(_Declared):
    """A row of `dim` floats for every int64. Made by `Client.embedding_table`."""

    def __init__(
        self,
        client: _core.Client,
        name: str,
        dim: int,
        optimizer: Optimizer,
        initializer: Initializer,
        storage: Precision,
        retention: Retention,
    ) -> None:
        spec = _core.TensorSpec.table(
            name, dim, optimizer._spec(), initializer._spec(), storage, retention._spec()
        )
        super().__init__(client, client.declare(spec, None), name, optimizer)
        self._dim = dim
        self._initializer = initializer
        self._storage = storage
        self._retention = retention

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def initializer(self) -> Initializer:
        return self._initializer

    @property
    def storage(self) -> Precision:
        return self._storage

    @property
    def retention(self) -> Retention:
        return self._retention

    def pull(
        self,
        ids: ArrayLike | Bags,
        *,
        version: int | None = None,
        min_version: int | None = None,
        out: ArrayLike | None = None,
    ) -> Floats:
        """The rows of `ids`, in an array of shape `ids.shape + (dim,)`. Creates no rows.

        `Bags` give one row for each bag.
        """
        read = self._plan_read(as_keys(ids, self._name), out)
        pull_into(self._client, [read], [], read_at(version, min_version))
        return read[-1]

    def count_rows(self, version: int | None = None) -> int:
        """How many rows have been written."""
        return self._client.count_rows(self._native, read_at(version, None))

    def scan(self, version: int | None = None) -> Iterator[Rows]:
        """Every written row once, a few MiB at a time, in no set order."""
        every_row = [(self._name, np.empty(0, np.int64))]
        chunks = self._client.read_model(read_at(version, None), every_row)
        return (
            Rows(ids, values.reshape(-1, self._dim)) for _, _, ids, _, values in chunks if len(ids)
        )

    def search(
        self,
        queries: ArrayLike,
        k: int = 10,
        *,
        metric: Similarity = "inner_product",
        exclude: Excluded = None,
        version: int | None = None,
        min_version: int | None = None,
    ) -> Neighbours:
        """The `k` written rows that are most similar to each query, exactly.

        `metric` may be "cosine". `exclude` has ids to leave out: one list, or one for each query.
        """
        at = read_at(version, min_version)
        return search(
            lambda query: self._client.search(self._native, query, at),
            *(self._name, self._dim, queries, k, metric, exclude),
        )

    def _plan_read(self, keys: Keys, out: ArrayLike | None = None) -> "_core.RowRead":
        return self._native, *native_keys(keys), as_output(out, shape_of_rows(keys, self._dim))

    def __repr__(self) -> str:
        return f"EmbeddingTable({self._name!r}, dim={self._dim})"


class DenseTensor(_Declared):
    """A float32 array that is read and updated whole. Made by `Client.dense_tensor`."""

    def __init__(
        self, client: _core.Client, name: str, values: Floats, optimizer: Optimizer
    ) -> None:
        zeros = _core.InitializerSpec.zeros()
        spec = _core.TensorSpec.dense(name, values.shape, optimizer._spec(), zeros)
        super().__init__(client, client.declare(spec, values), name, optimizer)
        self._shape: tuple[int, ...] = values.shape
        # Holds at most one. A pull takes it out, so pulls that overlap need no lock.
        self._spare_copy: list[_core.DenseCopy] = []

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def pull(
        self,
        *,
        version: int | None = None,
        min_version: int | None = None,
        out: ArrayLike | None = None,
    ) -> Floats:
        """The tensor's values. Only the slices that changed since its last pull travel."""
        values = as_output(out, self._shape)
        pull_into(self._client, [], [(self, values)], read_at(version, min_version))
        return values

    def _take_copy(self) -> _core.DenseCopy:
        try:
            return self._spare_copy.pop()
        except IndexError:
            return _core.DenseCopy(self._native)

    def __repr__(self) -> str:
        return f"DenseTensor({self._name!r}, shape={self._shape})"


Tensor: TypeAlias = EmbeddingTable | DenseTensor


def check_own(client: _core.Client, tensor: Any) -> Tensor:
    if not isinstance(tensor, EmbeddingTable | DenseTensor):
        raise InvalidArgumentError(
            f"a key must be a result of embedding_table or dense_tensor, not {tensor!r}"
        )
    if tensor._client is not client:
        raise InvalidArgumentError(f"{tensor} is another client's; declare it on this one")
    return tensor


def pull_into(
    client: _core.Client,
    rows: "list[_core.RowRead]",
    dense: list[tuple[DenseTensor, Floats]],
    at: _core.ReadAt,
    *,
    exact: bool = False,
) -> int:
    copies = [(tensor._take_copy(), out) for tensor, out in dense]
    version = client.pull(rows, copies, at, exact)
    for (tensor, _), (copy, _) in zip(dense, copies, strict=True):
        tensor._spare_copy[:] = [copy]
    return version


class StartedPull:
    """A pull that goes on in the background, for as long as this lives. It may overtake a push."""

    def __init__(
        self,
        client: _core.Client,
        rows: "list[_core.RowRead]",
        dense: list[tuple[DenseTensor, Floats]],
        version: int | None,
    ) -> None:
        self.version = version
        self._copies = {tensor: tensor._take_copy() for tensor, _ in dense}
        copies = [(self._copies[tensor], out) for tensor, out in dense]
        self._pending = client.start_pull((rows, copies), read_at(version, None))

    def wait(self) -> int:
        """Until the arrays are filled. Returns the lowest version that was read."""
        version = self._pending.result()
        while self._copies:
            tensor, copy = self._copies.popitem()
            tensor._spare_copy[:] = [copy]
        return version


def pull_rows(
    lookups: Sequence[tuple[EmbeddingTable, Keys]], version: int | None, *, exact: bool
) -> list[Floats]:
    """One round trip, in which a table may come more than once. `exact` sets the transfer aside."""
    reads = [table._plan_read(keys) for table, keys in lookups]
    pull_into(lookups[0][0]._client, reads, [], read_at(version, None), exact=exact)
    return [read[-1] for read in reads]


def pool_rows(table: EmbeddingTable, places: Bags, rows: Floats) -> Floats:
    """Pools bags of places in `rows`, to the bits that a pull gives in sync mode."""
    read = table._plan_read(places)
    _core.pool(read, rows)
    return read[-1]
