"""A script's DataLoader, whose minibatches are dealt out to the ranks in turn."""

from __future__ import annotations

import copy
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, SequentialSampler

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._fingerprint import checksum, fingerprint
from tensorkeep.torch._ranks.rank import Rank


@dataclass(frozen=True)
class _Turn:
    """A rank's part of a step's minibatches."""

    item: Any
    records: int
    """0 for a rank that has none in a short last step, and takes the first again to keep pace."""
    all_records: int
    group: list[Any]


_Taken = tuple[_Turn, Any]
"""With its batch."""


def _deal(items: Iterable[Any], rank: Rank, size_of: Any) -> Iterator[_Turn]:
    source, first = iter(items), None
    while group := list(itertools.islice(source, rank.count)):
        sizes = [size_of(item) for item in group]
        first = first or [group[0]] if rank.count > 1 else None
        if rank.number < len(group):
            yield _Turn(group[rank.number], sizes[rank.number], sum(sizes), group)
        else:
            yield _Turn(first[0], 0, sum(sizes), group)  # type: ignore[index]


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


class _Dealer:
    """A loop trains if it takes gradients. Any other sees all minibatches, on every rank."""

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
        self._has_trained = self._was_read = False
        self._first_guess: bool | None = None
        """Whether `length` has given a share before the first loop."""
        self._size = 0 if self._sampler is None else len(loader.dataset)  # type: ignore[arg-type]
        rank.most_records = max(rank.most_records, self._size)

    def length(self) -> int:
        """Of the loop that the script would begin now, or has just ended."""
        shares = torch.is_grad_enabled()
        if self._has_trained:
            shares &= not self._was_read or self._is_in_training()
        elif self._was_read:
            shares = False
        elif shares and (self._is_in_training() or not self._rank.modules):
            is_shuffled = not isinstance(self._plain.sampler, SequentialSampler)
            shares = self._first_guess = is_shuffled or self._size == self._rank.most_records
        else:
            shares = False
        return -(-len(self._plain) // (self._rank.count if shares else 1))

    def iterate(self) -> Iterator[Any]:
        rank = self._rank
        trains = torch.is_grad_enabled() and (self._has_trained or self._is_in_training())
        guess, self._first_guess, self._was_read = self._first_guess, None, not trains
        is_main = self._size == rank.most_records  # It may be read first, and train afterwards.
        if guess not in (None, trains) and rank.count > 1 and (trains or not is_main):
            raise StateError(
                f"len() took this loader for one that {'validates' if trains else 'trains'}, and "
                "so miscounted. Prepare only the loaders that train, and shuffle the smaller ones"
            )
        if not trains:
            return self._read(iter(self._plain))
        rank.end_loop()  # The last one may have been left by a break.
        if not self._fingerprint and self._sampler is not None and rank.is_shared:
            self._fingerprint = fingerprint(
                self._plain.dataset, self._plain.num_workers, vars(self._plain)
            )
        return self._train(_turns(self._dealt, self._sampler, rank))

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
        order = checksum(first[0].group) if rank.is_shared else 0
        data = f"{self._fingerprint or 'a stream'}, order {order:08x}"
        with rank.loop(data, {"loader": self._plain}):
            first_pass = rank.gradients.backward_passes
            for turn, batch in itertools.chain([first], turns):
                rank.begin_minibatch(turn.records, turn.all_records)
                yield batch
                trained = rank.gradients.backward_passes != first_pass
                self._has_trained |= trained
                if rank.read_only and trained:
                    break
        if rank.gradients.backward_passes == first_pass and rank.count > 1:
            raise StateError(
                "this loop took no gradients, and each rank saw only its share of the batches. To "
                "see them all, call model.eval() before it, or put it under torch.no_grad()"
            )
        rank.end_loop()


def share_out(loader: DataLoader[Any], rank: Rank) -> DataLoader[Any]:
    """A loader of the same class, with the same attributes."""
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
