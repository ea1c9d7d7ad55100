"""Checks the arguments of a push, and puts them in the native module's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tensorkeep import _core
from tensorkeep._arrays import ArrayLike, as_count, as_floats, as_ids
from tensorkeep._bags import Bags, as_keys, native_keys, shape_of_rows
from tensorkeep._errors import InvalidArgumentError
from tensorkeep._ids import Slot, StreamPosition
from tensorkeep._tensors import DenseTensor, EmbeddingTable, check_own

# From a dense tensor to values, and from a table to (ids, values) or a list of such pairs. Mapping
# is invariant in its keys, so a closer type would refuse a dict of tables alone.
Changes: TypeAlias = Mapping[Any, Any]


class Update(NamedTuple):
    presets: list[_core.Change]
    gradients: list[_core.Change]
    edits: list[_core.Change]
    rates: list[tuple[_core.Tensor, float]]
    computed_at: int | None


def _dense_change(tensor: DenseTensor, given: ArrayLike) -> _core.Change:
    values = as_floats(given, tensor.name)
    if values.shape != tensor.shape:
        raise InvalidArgumentError(
            f"the values for {tensor.name!r} must have shape {tensor.shape}, not {values.shape}"
        )
    return tensor._native, None, None, values


def _row_change(table: EmbeddingTable, pair: Any, *, is_gradient: bool) -> _core.Change:
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise InvalidArgumentError(
            f"the table {table.name!r} takes a tuple (ids, values), or a list of them"
        )
    keys, values = as_keys(pair[0], table.name), as_floats(pair[1], table.name)
    if isinstance(keys, Bags) and not is_gradient:
        raise InvalidArgumentError(f"an assignment to {table.name!r} takes ids, not bags")
    shape = shape_of_rows(keys, table.dim)
    count = math.prod(shape[:-1])
    if values.shape not in (shape, (count, table.dim)) and (count or values.size):
        raise InvalidArgumentError(
            f"the values for {table.name!r} must have shape {shape}, not {values.shape}"
        )
    return table._native, *native_keys(keys), values


def _changes(
    client: _core.Client, changes: Changes | None, *, are_gradients: bool
) -> Iterator[_core.Change]:
    for key, given in (changes or {}).items():
        tensor = check_own(client, key)
        if isinstance(tensor, DenseTensor):
            yield _dense_change(tensor, given)
        else:
            for pair in given if isinstance(given, list) else [given]:
                yield _row_change(tensor, pair, is_gradient=are_gradients)


def make_update(
    client: _core.Client,
    preset: Changes | None,
    gradients: Changes | None,
    assign: Changes | None,
    delete: Mapping[EmbeddingTable, ArrayLike] | None,
    learning_rates: Mapping[Any, float] | None,
    computed_at: int | None,
) -> Update:
    edits = list(_changes(client, assign, are_gradients=False))
    for table, ids in (delete or {}).items():
        edits.append((check_own(client, table)._native, as_ids(ids, table.name), None, None))
    return Update(
        list(_changes(client, preset, are_gradients=False)),
        list(_changes(client, gradients, are_gradients=True)),
        edits,
        [(check_own(client, key)._native, float(lr)) for key, lr in (learning_rates or {}).items()],
        None if computed_at is None else as_count(computed_at, "computed_at"),
    )


def native_id(id: Slot | StreamPosition) -> _core.StepSlot | _core.StreamPosition:
    if isinstance(id, Slot):
        return _core.StepSlot(
            as_count(id.step, "step"),
            as_count(id.slot, "slot", bits=31),
            as_count(id.slot_count, "slot_count", bits=31),
            as_count(id.records, "records"),
            bool(id.minibatch),
        )
    if isinstance(id, StreamPosition):
        return _core.StreamPosition(
            as_count(id.stream, "stream", bits=64), as_count(id.sequence, "sequence")
        )
    raise InvalidArgumentError(f"a push's id must be a Slot or a StreamPosition, not {id!r}")
