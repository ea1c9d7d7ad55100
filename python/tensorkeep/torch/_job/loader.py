"""Loads a stage's minibatches through a DataLoader, so that each batch keeps its identity."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._order import derive_seed
from tensorkeep._stages import Minibatch, Stage
from tensorkeep.torch._common.fingerprint import fingerprint
from tensorkeep.torch._common.generators import one_thread, seed_all

Collate = Callable[[Any], Any]
Records = Callable[[Minibatch], Any]

# What a script may pass on to the DataLoader. The rest would change which batch is which.
_OPTIONS = (
    "multiprocessing_context",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


class Data(Protocol):
    """A map-style data set. Its `__getitems__` is used if it has one."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Loaded(NamedTuple):
    minibatch: Minibatch
    batch: Any
    may_be_reused: bool = False
    """The script's `collate_fn` has made it in this process, and may put the next in its place."""


def fetch(data: Data, indices: list[int]) -> Any:
    at_once = getattr(data, "__getitems__", None)
    return at_once(indices) if at_once else [data[index] for index in indices]


@dataclass(frozen=True)
class Loader:
    """How a stage's records become batches."""

    collate: Collate | None
    num_workers: int
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        if unknown := self.options.keys() - _OPTIONS:
            raise InvalidArgumentError(f"{min(unknown)!r} is not one of the options {_OPTIONS}")

    @contextmanager
    def load(self, stage: Stage, records_of: Records) -> Iterator[Iterator[Loaded | None]]:
        """The minibatches in the order taken, and None wherever no further one was free."""
        if stage.done:
            yield iter(())
            return
        loader = DataLoader(
            _Batches(records_of, self.collate or default_collate),
            batch_size=None,
            sampler=_Sampler(stage),
            num_workers=self.num_workers,
            collate_fn=_unchanged,
            generator=torch.Generator(),
            **self.options,
        )
        batches = iter(loader)
        try:
            yield batches
        finally:
            # After an error a traceback holds the iterator, and collecting it later stalls for 5 s.
            if shut_down := getattr(batches, "_shutdown_workers", None):
                shut_down()


@dataclass(frozen=True)
class Source:
    """A data set and how to load it."""

    data: Data
    loader: Loader

    def __post_init__(self) -> None:
        if isinstance(self.data, IterableDataset | DataLoader) or not hasattr(self.data, "__len__"):
            raise InvalidArgumentError(
                f"give a map-style data set or tk.torch.Files, not a {type(self.data).__name__}"
            )
        if len(self.data) == 0:
            raise InvalidArgumentError("the data set is empty")

    def fingerprint(self) -> str:
        return fingerprint(self.data, self.loader.num_workers, self.loader.options)

    def load(self, stage: Stage) -> AbstractContextManager[Iterator[Loaded | None]]:
        return self.loader.load(stage, partial(_records_in, self.data))


def _records_in(data: Data, minibatch: Minibatch) -> Any:
    return fetch(data, minibatch.indices.tolist())


class _Sampler:
    """Takes a stage's minibatches in the main thread, and waits only if it has none to finish."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def __iter__(self) -> Iterator[Minibatch | None]:
        while (minibatch := self._stage.take()) is not None or not self._stage.done:
            yield minibatch


class _Batches(Dataset[Loaded | None]):
    def __init__(self, records_of: Records, collate: Collate) -> None:
        self._records_of = records_of
        self._collate = collate

    def __getitem__(self, minibatch: Minibatch | None) -> Loaded | None:
        if minibatch is None:
            return None
        if minibatch.is_padding:
            return Loaded(minibatch, None)
        seed_all(derive_seed(minibatch.seed, "load"))
        with one_thread():
            batch = self._collate(self._records_of(minibatch))
        may_be_reused = self._collate is not default_collate and get_worker_info() is None
        return Loaded(minibatch, batch, may_be_reused)


def _unchanged(loaded: Any) -> Any:
    return loaded
