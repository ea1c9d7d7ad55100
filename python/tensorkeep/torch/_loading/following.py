"""Has a model's modules take their tensors from the snapshot that the present call began on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo

from tensorkeep.torch._loading.entries import Entries, Entry
from tensorkeep.torch._loading.follower import Follower
from tensorkeep.torch._loading.modules import Alias
from tensorkeep.torch._tables.lookup import untraceable

# `_call_impl` runs the hooks too, which may compute weights.
_TORCHS_METHODS = ("_call_impl", "forward", "state_dict")


class _Tensors(MutableMapping[str, Any]):
    """Stands for a module's `_parameters` or `_buffers`, where torch looks them up at each use."""

    def __init__(self, follower: Follower, items: dict[str, Any]) -> None:
        self._follower, self._items = follower, items

    def __getitem__(self, name: str) -> Any:
        item = self._items[name]
        return self._follower.snapshot.tensors[item] if type(item) is Entry else item

    def __setitem__(self, name: str, tensor: Any) -> None:
        """As by `module.to`. Later versions take the new dtype and device."""
        if type(entry := self._items.get(name)) is Entry:
            self._follower.snapshot.tensors[entry] = tensor
        else:
            self._items[name] = tensor

    def __delitem__(self, name: str) -> None:
        del self._items[name]

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def follow(
    follower: Follower, modules: Sequence[nn.Module], entries: Entries, aliases: Iterable[Alias]
) -> None:
    for module in modules:
        own = vars(module)
        for kind in ("_parameters", "_buffers"):
            own[kind] = _Tensors(follower, dict(own[kind]))
        for name in _methods_of(module):
            own[name] = _at_one_version(follower, getattr(module, name))
        own["_apply"] = functools.partial(_between_moves, follower, module._apply)
    for entry in entries:
        for place in entry.places:
            kind = "_buffers" if entry.is_buffer else "_parameters"
            vars(place.module)[kind]._items[place.attribute] = entry
    for alias in aliases:
        _keep_per_version(follower, alias)


def _methods_of(module: nn.Module) -> set[str]:
    """Also the user's own, since one such as `recommend` may call several modules."""
    names = set(_TORCHS_METHODS)
    for kind in type(module).__mro__:
        if not kind.__module__.startswith("torch."):
            names.update(
                name
                for name, member in vars(kind).items()
                if inspect.isfunction(member) and not hasattr(nn.Module, name)
            )
    # Of a coroutine or a generator, only the start would be within the call.
    waits = inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction
    return {
        name
        for name in names
        if not name.startswith("__")
        and callable(method := getattr(module, name))
        and not any(test(method) for test in waits)
    }


def _at_one_version(follower: Follower, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return _call_outside_graph(follower, method, args, kwargs)
        return _call(follower, method, args, kwargs)

    return call


def _call(follower: Follower, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if torch._C._is_tracing() or torch._guards.active_fake_mode() is not None:
        raise untraceable("a model that follows")
    return follower.call(method, args, kwargs)


_call_outside_graph = _disable_dynamo(_call)


def _between_moves(
    follower: Follower, method: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    with follower.moving:
        return method(*args, **kwargs)


def _keep_per_version(follower: Follower, alias: Alias) -> None:
    """Only a class can intercept an attribute, so the module gets a subclass of its own."""
    key = id(alias.module), alias.attribute

    def read(_: nn.Module) -> Any:
        snapshot = follower.snapshot
        if key in snapshot.attributes:
            return snapshot.attributes[key]
        return alias.value_among(snapshot.tensors)

    def write(_: nn.Module, value: Any) -> None:
        follower.snapshot.attributes[key] = value

    kind = type(alias.module)
    members = {alias.attribute: property(read, write), "__module__": kind.__module__}
    del vars(alias.module)[alias.attribute]
    alias.module.__class__ = type(kind.__name__, (kind,), members)
