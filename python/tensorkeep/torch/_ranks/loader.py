"""A script's DataLoader, whose minibatches are dealt out to the ranks in turn."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._common.fingerprint import checksum, fingerprint
from tensorkeep.torch._ranks.rank import Rank
from tensorkeep.torch._tables.forecast import Forecast
from tensorkeep.torch._tables.look_ahead import LookAhead


@dataclass(frozen=True)
class _Turn:
    """A rank's part of a step's minibatches."""

    item: Any
    records: int
    """0 if a short last step has none for this rank, which repeats an item to keep pace."""
    all_records: int
    group: list[Any]


_Taken = tuple[_Turn, Any]
"""A turn, and the batch that has been loaded for it."""


def _deal(items: Iterable[Any], rank: Rank, size_of: Callable[[Any], int]) -> Iterator[_Turn]:
    source = iter(items)
    group = list(itertools.islice(source, rank.count))
    spare = group[0] if group and rank.number > 0 else None  # Rank 0 is never without an item.
    while group:
        sizes = [size_of(item) for item in group]
        if rank.number < len(group):
            yield _Turn(group[rank.number], sizes[rank.number], sum(sizes), group)
        else:
            yield _Turn(spare, 0, sum(sizes), group)
        group = list(itertools.islice(source, rank.count))


class _DealtSampler:
    """Gives a DataLoader this rank's indices, and remembers those that it has asked for ahead."""

    def __init__(self, loader: DataLoader[Any], rank: Rank) -> None:
        self._batches = loader.batch_sampler is not None
        self._sampler: Any = loader.batch_sampler if self._batches else loader.sampler
        self._rank = rank
        self.loading: deque[_Turn] = deque()

    def __iter__(self) -> Iterator[Any]:
        self.loading.clear()
        return self._indices(_deal(self._sampler, self._rank, _count))

    def __len__(self) -> int:
        return -(-len(self._sampler) // self._rank.count)

    def keys_of(self, turn: _Turn) -> list[Any]:
        """The keys of all ranks' records in the turn's step."""
        return list(itertools.chain(*turn.group)) if self._batches else turn.group

    def _indices(self, turns: Iterator[_Turn]) -> Iterator[Any]:
        for turn in turns:
            self.loading.append(turn)
            yield turn.item


def _count(indices: object) -> int:
    return len(indices) if isinstance(indices, list) else 1


def _records_in(batch: object) -> int:
    tensors = (x for x in tree_leaves(batch) if isinstance(x, torch.Tensor) and x.dim() > 0)
    return max(1, len(next(tensors, [None])))


def _turns(loader: DataLoader[Any], sampler: _DealtSampler | None, rank: Rank) -> Iterator[_Taken]:
    """One pass over this rank's minibatches."""
    if sampler is None:
        return ((turn, turn.item) for turn in _deal(iter(loader), rank, _records_in))
    return ((sampler.loading.popleft(), batch) for batch in loader)


def _may_load_early(loader: DataLoader[Any]) -> bool:
    """Whether the script cannot tell: none of its code runs here, and no generator of its moves."""
    batches = loader.batch_sampler
    sampler = batches.sampler if type(batches) is BatchSampler else None
    shuffles_alone = type(sampler) is RandomSampler and sampler.generator is None
    has_fresh_workers = loader.num_workers > 0 and not loader.persistent_workers
    return has_fresh_workers and (shuffles_alone or type(sampler) is SequentialSampler)


def _records_of(loader: DataLoader[Any]) -> int:
    """The size of a map-style data set, or else its sampler's. 0 if neither has a length."""
    candidates: list[Any] = [
        loader.dataset,
        getattr(loader.batch_sampler, "sampler", loader.sampler),
    ]
    for candidate in candidates:
        with contextlib.suppress(TypeError):
            return len(candidate)
    return 0


@dataclass
class _Usage:
    """What the script has done with a loader, which tells whether its next loop will train."""

    has_trained: bool = False
    was_last_read: bool = False
    """The latest loop was one that does not train."""
    guess: bool | None = None
    """What `will_train` has answered without a loop to go by, until the next loop checks it."""

    def will_train(self, *, in_training: bool, may_train: bool, looks_like_training: bool) -> bool:
        if self.has_trained:
            return in_training or not self.was_last_read
        if self.was_last_read or not may_train:
            return False
        self.guess = looks_like_training
        return self.guess

    def begin_loop(self, *, trains: bool) -> bool:
        """Returns whether the loop proves the guess wrong."""
        guess, self.guess, self.was_last_read = self.guess, None, not trains
        return guess not in (None, trains)


class _Dealer:
    """Deals out the minibatches of a loop that trains. In any other loop, each rank sees all."""

    def __init__(self, loader: DataLoader[Any], rank: Rank) -> None:
        if isinstance(loader.sampler, DistributedSampler) and loader.sampler.num_replicas > 1:
            raise InvalidArgumentError(
                "leave out DistributedSampler: prepare shares the batches out"
            )
        if not getattr(loader, "in_order", True):
            raise InvalidArgumentError(
                "with in_order=False, ranks would not agree on their batches"
            )
        self._plain, self._rank = loader, rank
        self._dealt, self._sampler = loader, None
        if not isinstance(loader.dataset, IterableDataset):
            self._dealt, self._sampler = copy.copy(loader), _DealtSampler(loader, rank)
            replaced = "sampler" if loader.batch_sampler is None else "batch_sampler"
            vars(self._dealt).update({replaced: self._sampler, "_iterator": None})
        self._fingerprint = ""
        self._usage = _Usage()
        self._size = 0 if self._sampler is None else _records_of(loader)
        rank.most_records = max(rank.most_records, self._size)

    def length(self) -> int:
        """The length of the loop that the script would begin now, or has just ended."""
        in_training = self._is_in_training()
        is_shuffled = not isinstance(self._plain.sampler, SequentialSampler)
        shares = torch.is_grad_enabled() and self._usage.will_train(
            in_training=in_training,
            may_train=in_training or not self._rank.modules,
            looks_like_training=is_shuffled or self._is_largest(),
        )
        return -(-len(self._plain) // (self._rank.count if shares else 1))

    def iterate(self) -> Iterator[Any]:
        rank = self._rank
        trains = torch.is_grad_enabled() and (self._usage.has_trained or self._is_in_training())
        guessed_wrong = self._usage.begin_loop(trains=trains)
        # The largest loader may be read first, and train afterwards.
        if guessed_wrong and rank.count > 1 and (trains or not self._is_largest()):
            raise StateError(
                f"len() took this loader for one that {'validates' if trains else 'trains'}, and "
                "so miscounted. Prepare only the loaders that train, and shuffle the smaller ones"
            )
        if not trains:
            return self._read(iter(self._plain))
        rank.end_loop()  # The last one may have been left by a break.
        if isinstance(self._plain.dataset, Sized):
            self._take_fingerprint()
        return self._train(_turns(self._dealt, self._sampler, rank))

    def _take_fingerprint(self, first_step: _Turn | None = None) -> None:
        """Samples the records of `first_step`, or without that the whole data set."""
        if self._fingerprint or self._sampler is None or not self._rank.is_shared:
            return
        loader = self._plain
        keys = None if first_step is None else self._sampler.keys_of(first_step)
        self._fingerprint = fingerprint(loader.dataset, loader.num_workers, vars(loader), keys)

    def _is_largest(self) -> bool:
        return self._size == self._rank.most_records

    def _is_in_training(self) -> bool:
        return any(module.training for module in self._rank.modules)

    def _read(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            pushes = self._rank.pushes
            yield batch
            if self._rank.pushes != pushes and self._rank.count > 1:
                raise StateError("this loop trains, so call model.train() before it")

    def _train(self, turns: Iterator[_Taken]) -> Iterator[Any]:
        rank = self._rank
        first = next(turns, None)
        if first is None:
            return
        self._take_fingerprint(first[0])  # Without a length, only the sampler knows the keys.
        order = checksum(first[0].group) if rank.is_shared else 0
        data = f"{self._fingerprint or 'a stream'}, order {order:08x}"
        with rank.loop(data, {"loader": self._plain}):
            first_pass = rank.gradients.backward_passes
            forecast = Forecast()
            looks_ahead = _may_load_early(self._plain)
            turns = LookAhead(rank.client, turns, lambda taken: forecast.lookups(taken[1]))
            for turn, batch in itertools.chain([first], turns):
                if looks_ahead and not rank.is_behind():
                    turns.before((turn, batch))
                rank.begin_minibatch(turn.records, turn.all_records)
                with rank.models.working_on(batch, forecast):
                    yield batch
                trained = rank.gradients.backward_passes != first_pass
                self._usage.has_trained |= trained
                if rank.read_only and trained:
                    break
        if rank.gradients.backward_passes == first_pass and rank.count > 1:
            raise StateError(
                "this loop took no gradients, and each rank saw only its share of the batches. To "
                "see them all, call model.eval() before it, or put it under torch.no_grad()"
            )
        rank.end_loop()


def share_out(loader: DataLoader[Any], rank: Rank) -> DataLoader[Any]:
    """Returns a loader of the same class and attributes, which gives this rank its minibatches."""
    if hasattr(loader, "_is_shared_out"):
        return loader
    dealer = _Dealer(loader, rank)
    methods = {
        "__iter__": lambda _: dealer.iterate(),
        "__len__": lambda _: dealer.length(),
        "_is_shared_out": True,
    }
    shared = copy.copy(loader)
    shared.__class__ = type(type(loader).__name__, (type(loader),), methods)
    return shared
