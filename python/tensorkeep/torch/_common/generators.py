"""The random number generators that a script draws from, and their states."""

from __future__ import annotations

import functools
import random
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

States = dict[str, Any]
"""Each generator's state by its name, in values that JSON can hold."""

_KINDS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
# A larger container holds data, and a longer search has gone astray in some library.
_MOST_ITEMS, _MOST_OBJECTS = 1000, 20_000


def reachable(roots: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Each object that the roots lead to, named by the shortest way there."""
    queue = deque(roots.items())
    seen: set[int] = set()
    while queue and len(seen) < _MOST_OBJECTS:
        name, value = queue.popleft()
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
            queue.extend((f"{name}.{key}", part) for key, part in _parts(value) if _may_hold(part))


def _may_hold(value: object) -> bool:
    plain = int | float | str | bytes | torch.Tensor | np.ndarray | type | types.ModuleType
    return value is not None and not isinstance(value, plain)


def _parts(value: object) -> Iterable[tuple[object, object]]:
    if not _may_hold(value) or type(value).__module__.startswith(("tensorkeep", "logging")):
        return ()
    if isinstance(value, dict):
        named = len(value) <= _MOST_ITEMS
        return [item for item in value.items() if isinstance(item[0], str | int)] if named else ()
    if isinstance(value, list | tuple):
        return enumerate(value) if len(value) <= _MOST_ITEMS else ()
    if isinstance(value, functools.partial):
        return enumerate((value.func, value.args, value.keywords))
    if isinstance(value, types.MethodType):
        return [("self", value.__self__)]
    if isinstance(value, types.FunctionType):
        return _variables_of(value)
    return getattr(value, "__dict__", {}).items()


def _variables_of(function: types.FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            yield name, cell.cell_contents
    for name in function.__code__.co_names:
        if isinstance(value := function.__globals__.get(name), _KINDS):
            yield name, value


class Generators:
    """The global generators of torch, NumPy and Python, and any others that are added."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {
            "torch": torch.default_generator,
            "numpy": np.random.mtrand._rand,
            "random": random._inst,
        }
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            self._known["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        self.global_names = frozenset(self._known)

    def add(self, objects: Iterable[tuple[str, object]]) -> None:
        for name, value in objects:
            is_new = isinstance(value, _KINDS) and not any(value is g for g in self._known.values())
            if is_new and not isinstance(value, random.SystemRandom):
                self._known[f"own {name}"] = value

    def states(self) -> States:
        return {name: _state_of(generator) for name, generator in self._known.items()}

    def restore(self, states: States) -> None:
        for name, generator in self._known.items():
            if name in states:
                _restore(generator, states[name])


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes().hex()
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return [version, list(words), gauss]
    if isinstance(generator, np.random.Generator):
        return _with_lists(generator.bit_generator.state)
    return _with_lists(generator.get_state(legacy=False))


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def seed_all(seed: int) -> None:
    """Seeds every global generator that a model or a data set is likely to draw from."""
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    # For a device that is not in use, torch.manual_seed records a stack trace on each call.
    if torch.accelerator.is_available():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@contextmanager
def one_thread() -> Iterator[None]:
    """Computes on one thread, as a DataLoader's worker does: the number changes how sums round."""
    threads = torch.get_num_threads()
    if threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
