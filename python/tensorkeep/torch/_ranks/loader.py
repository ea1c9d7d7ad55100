"""A script's DataLoader, whose minibatches are dealt out to the ranks in turn."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from tensorkeep._errors import InvalidArgumentError, StateError
from tensorkeep.torch._fingerprint import Probe, checksum, probe
from tensorkeep.torch._ranks.rank import Rank

_TRIAL_BATCHES = 3


@dataclass(frozen=True)
class _Turn:
    """A rank's part of a step's minibatches."""

    item: Any
    records: int
    """0 for a rank that has none in a short last step, and takes the first again to keep pace."""
    all_records: int
    group: list[Any]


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
        self.turns: Iterator[_Turn] = iter(())
        self.loading: deque[_Turn] = deque()

    def __iter__(self) -> Iterator[Any]:
        self.loading.clear()
        self.turns = _deal(self._sampler, self._rank, _count)
        return self._indices(self.turns)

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


class _Pass:
    """One pass over this rank's minibatches. Those of a map-style data set can be skipped."""

    def __init__(self, loader: DataLoader[Any], sampler: _DealtSampler | None, rank: Rank) -> None:
        self._sampler = sampler
        self._batches: Iterator[Any] = iter(loader)
        self._stream = None if sampler else _deal(self._batches, rank, _records_in)
        self._unwanted = 0

    def take(self) -> tuple[_Turn, Any] | None:
        if self._stream is not None:
            turn = next(self._stream, None)
            return None if turn is None else (turn, turn.item)
        assert self._sampler is not None
        for batch in itertools.islice(self._batches, self._unwanted, None):
            self._unwanted = 0
            return self._sampler.loading.popleft(), batch
        return None

    def skip(self) -> _Turn:
        assert self._sampler is not None
        if not self._sampler.loading:
            return next(self._sampler.turns)
        self._unwanted += 1
        return self._sampler.loading.popleft()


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
        self._probe: Probe | None = None
        self._has_trained = False
        self._trained_last = True

    def length(self) -> int:
        shares = self._trained_last and torch.is_grad_enabled()
        return -(-len(self._plain) // (self._rank.count if shares else 1))

    def iterate(self) -> Iterator[Any]:
        rank = self._rank
        in_training = self._has_trained or any(module.training for module in rank.modules)
        self._trained_last = torch.is_grad_enabled() and in_training
        if not self._trained_last:
            return self._read(iter(self._plain))
        rank.end_loop()  # The last one may have been left by a break.
        if self._probe is None and self._sampler is not None and rank.is_shared:
            self._probe = probe(self._plain.dataset, self._plain.num_workers, vars(self._plain))
        return self._train(_Pass(self._dealt, self._sampler, rank))

    def _read(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            pushes = self._rank.pushes
            yield batch
            if self._rank.pushes != pushes and self._rank.count > 1:
                raise StateError("this loop trains, so call model.train() before it")

    def _train(self, batches: _Pass) -> Iterator[Any]:
        rank = self._rank
        taken = batches.take()
        if taken is None:
            return
        data = self._probe.fingerprint if self._probe else "a stream"
        order = checksum(taken[0].group) if rank.is_shared else 0
        with rank.loop(f"{data}, order {order:08x}", {"loader": self._plain}):
            first_pass, trial = rank.gradients.backward_passes, _Trial(self._may_skip())
            for position in itertools.count(1):
                turn, batch = taken
                rank.begin_minibatch(turn.records, turn.all_records)
                passes, trial_batch = rank.gradients.backward_passes, trial.sample(batch, rank)
                taken = None  # Only the script holds the batch, which tells if it keeps it.
                yield batch
                del batch
                trained = rank.gradients.backward_passes != passes
                self._has_trained |= trained
                trial.judge(trial_batch, trained)
                if rank.read_only and trained:
                    break
                # The last minibatch may be short, which a script can tell.
                if not rank.exact and trial.passed() and position + 1 < len(self._dealt):
                    taken = batches.skip(), copy.deepcopy(trial.stand_in)
                elif (taken := batches.take()) is None:
                    break
        if rank.gradients.backward_passes == first_pass and rank.count > 1:
            raise StateError(
                "this loop took no gradients, and each rank saw only its share of the batches. To "
                "see them all, call model.eval() before it, or put it under torch.no_grad()"
            )
        rank.end_loop()

    def _may_skip(self) -> bool:
        """A loader's worker draws from generators that only loading every batch puts right."""
        if self._probe is None or not isinstance(self._sampler._sampler, Sized):  # type: ignore[union-attr]
            return False
        return self._plain.num_workers == 0 or not self._probe.draws


class _Trial:
    """Whether one batch can stand in for those that are caught up on.

    It can if the script trains on each as it comes, and does not keep it for later.
    """

    def __init__(self, possible: bool) -> None:
        self.stand_in: Any = None
        self._possible = possible
        self._seen = 0
        self._first: list[weakref.ref[torch.Tensor]] = []

    def sample(self, batch: Any, rank: Rank) -> Any:
        """A copy, before the script has changed it, if one is needed."""
        if not self._possible or self._seen >= _TRIAL_BATCHES or not rank.is_behind():
            return None
        if self._seen == 0:
            self._first = [
                weakref.ref(x) for x in tree_leaves(batch) if isinstance(x, torch.Tensor)
            ]
        return [copy.deepcopy(batch)]

    def judge(self, sample: Any, trained: bool) -> None:
        if sample is not None:
            self._seen, (self.stand_in,) = self._seen + 1, sample
            self._possible &= trained

    def passed(self) -> bool:
        is_kept = any(tensor() is not None for tensor in self._first)
        return self._possible and self._seen == _TRIAL_BATCHES and not is_kept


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
