"""Puts a snapshot's tensors into a model's modules, and makes those read-only."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._common.read_only import LOADED, read_only
from tensorkeep.torch._loading.entries import Entries, Entry, Place
from tensorkeep.torch._loading.follower import Follower
from tensorkeep.torch._model.optimizer_guard import is_in_a_job
from tensorkeep.torch._tables.lookup import untraceable
from tensorkeep.torch._tables.proxy import Proxy
from tensorkeep.torch._tables.weight import TableWeight
from tensorkeep.torch._watch import is_watched

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))


@dataclass(frozen=True, eq=False)
class Loaded:
    """What one call of `load` has left on each module that has tensors in or below it."""

    modules: Sequence[nn.Module]
    first_version: int
    follower: Follower | None
    hooks: list[RemovableHandle] = field(default_factory=list)

    def __reduce__(self) -> NoReturn:
        raise read_only("be copied or pickled")


@dataclass(frozen=True)
class Alias:
    """A plain attribute that has the model's tensors, as an LSTM's list of its weights does."""

    module: nn.Module
    attribute: str
    template: Any
    """The value, with entries in place of those tensors."""

    def value_among(self, tensors: Mapping[Entry, torch.Tensor]) -> Any:
        return _map_items(self.template, lambda x: tensors[x] if isinstance(x, Entry) else x)


class _Replaced(nn.Parameter):
    """What a parameter becomes, so that a reference from before the load gives no old values."""

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise StateError(
            "tk.torch.load has replaced this parameter by a read-only one. Take it from its module "
            "at each use, and load models that share parameters in one call"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return "a parameter that tk.torch.load has replaced"


def stateful_modules(models: Sequence[nn.Module], entries: Entries) -> list[nn.Module]:
    """Those with an entry in or below them. The others, such as a shared ReLU, stay as they are."""
    owners = {id(place.module) for entry in entries for place in entry.places}
    every = {id(module): module for model in models for module in model.modules()}
    return [m for m in every.values() if any(id(part) in owners for part in m.modules())]


def check_can_load(modules: Sequence[nn.Module]) -> None:
    own = set(map(id, modules))
    for module in modules:
        if is_watched(module) or any(map(is_in_a_job, module.parameters(recurse=False))):
            raise StateError("this model belongs to a job that trains it: load into a new one")
        earlier: Loaded | None = vars(module).get(LOADED)
        if earlier and (earlier.follower or not own.issuperset(map(id, earlier.modules))):
            why = "follows its source" if earlier.follower else "is part of a loaded model"
            raise StateError(
                f"this {type(module).__name__} {why} already. Load into a new model, and load "
                "models that share modules in one call"
            )


def find_aliases(models: Sequence[nn.Module], present: Mapping[Entry, torch.Tensor]) -> list[Alias]:
    """Raises for a tensor that a load would leave without values, or with old ones."""
    entry_of = {id(tensor): entry for entry, tensor in present.items()}
    memory = set(map(_memory_of, present.values())) - {0}
    aliases = []
    for path, module in (named for model in models for named in model.named_modules()):
        plain = {k: v for k, v in vars(module).items() if k not in _MODULE_ATTRIBUTES}
        unsaved = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
        for name, value in {**plain, **unsaved}.items():
            tensors = [item for item in _items(value) if isinstance(item, torch.Tensor)]
            # The hooks of weight_norm and prune compute such an attribute before each call.
            is_derived = isinstance(value, torch.Tensor) and bool(module._forward_pre_hooks)
            if name in plain and (is_derived or any(id(x) in entry_of for x in tensors)):
                template = _map_items(value, lambda item: entry_of.get(id(item), item))
                aliases.append(Alias(module, name, template))
                continue
            where = f"{path}.{name}".lstrip(".")
            if any(tensor.is_meta for tensor in tensors):
                raise InvalidArgumentError(
                    f"{where!r} is on the meta device, and no checkpoint has it, as it is not in "
                    "the state_dict. Give it its values before the load"
                )
            if any(_memory_of(tensor) in memory for tensor in tensors):
                raise InvalidArgumentError(
                    f"{where!r} is a view of a weight, and would keep the old values. Take the "
                    "view in forward()"
                )
    return aliases


def install(
    loaded: Loaded, tensors: Mapping[Entry, torch.Tensor], aliases: Iterable[Alias]
) -> None:
    for entry, tensor in tensors.items():
        for place in entry.places:
            own: Any = place.module._buffers if entry.is_buffer else place.module._parameters
            old, own[place.attribute] = own[place.attribute], tensor
            if type(old) is nn.Parameter and old is not tensor:
                old.__class__ = _Replaced
    for alias in aliases:
        vars(alias.module)[alias.attribute] = alias.value_among(tensors)
    tables = [e.places for e, tensor in tensors.items() if isinstance(tensor, TableWeight)]
    table_in = {id(place.module): place for places in tables for place in places}
    for module in loaded.modules:
        for hook in vars(module)[LOADED].hooks if LOADED in vars(module) else ():
            hook.remove()
        below = (table_in[id(part)] for part in module.modules() if id(part) in table_in)
        if loaded.follower is None and (table := next(below, None)):
            check = functools.partial(_check_is_not_traced, table)
            loaded.hooks.append(module.register_forward_pre_hook(check))
        vars(module).update(
            {LOADED: loaded},
            train=functools.partial(_stay_in_eval_mode, module),
            _load_from_state_dict=_refuse_state_dict,
        )


def _check_is_not_traced(table: Place, *_: object) -> None:
    """`torch.export` puts a plain stand-in there, and would export a lookup in that."""
    if not isinstance(table.get(), TableWeight):
        raise untraceable(f"the table {table.key!r}")


def _stay_in_eval_mode(module: nn.Module, mode: bool = True) -> nn.Module:
    if mode:
        raise read_only("be trained")
    return type(module).train(module, False)


def _refuse_state_dict(*_: object) -> NoReturn:
    raise read_only("take a state_dict")


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        return iter(value.values())
    return iter(value if type(value) in (list, tuple) else (value,))


def _map_items(value: Any, change: Any) -> Any:
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    return type(value)(map(change, value)) if type(value) in (list, tuple) else change(value)


def _memory_of(tensor: torch.Tensor) -> int:
    is_plain = not isinstance(tensor, Proxy) and tensor.layout is torch.strided
    return tensor.untyped_storage().data_ptr() if is_plain else 0
