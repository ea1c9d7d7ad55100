"""The way in for an ordinary script."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from tensorkeep._errors import InvalidArgumentError
from tensorkeep.torch._common.read_only import check_is_trainable
from tensorkeep.torch._ranks import optimizers
from tensorkeep.torch._ranks.loader import share_out
from tensorkeep.torch._ranks.rank import Rank
from tensorkeep.torch._ranks.storage import Plan


class _Process:
    """A process is one rank of one job, whatever it prepares."""

    def __init__(self) -> None:
        self._rank: Rank | None = None

    def rank(self, batches_per_step: int | None = None, threads: int | None = None) -> Rank:
        if self._rank is None:
            self._rank = Rank(batches_per_step, threads)
        if batches_per_step not in (None, self._rank.count):
            raise InvalidArgumentError(
                f"a step of this job has {self._rank.count} minibatches, from the first prepare on"
            )
        return self._rank


_process = functools.cache(_Process)


def prepare(*objects: Any, batches_per_step: int | None = None, threads: int | None = None) -> Any:
    """Has the script's models, optimizers, loaders and schedulers work on the job's shards.

    They come back in the order given, and a single one by itself. A step averages
    `batches_per_step` minibatches: by default as many as the job had workers when it began. A
    launched worker computes on `threads`, by default one, as their number changes how sums round.
    """
    for given in objects:
        if not isinstance(
            given, nn.Module | torch.optim.Optimizer | DataLoader | LRScheduler | None
        ):
            raise InvalidArgumentError(
                f"prepare takes modules, optimizers, DataLoaders and schedulers, and no "
                f"{type(given).__name__}"
            )
    modules = [given for given in objects if isinstance(given, nn.Module)]
    for module in modules:
        check_is_trainable(module)
    steppers = [given for given in objects if isinstance(given, torch.optim.Optimizer)]
    steppers = [optimizer for optimizer in steppers if not optimizers.is_prepared(optimizer)]
    for optimizer in steppers:
        optimizers.check(optimizer)
    rank = _process().rank(batches_per_step, threads)
    if modules or steppers:
        plan = rank.undeclared or Plan()
        plan.add(modules, steppers)
        rank.add_plan(plan, modules)
        for optimizer in steppers:
            optimizers.redirect(optimizer, functools.partial(rank.step, plan.groups_of(optimizer)))
    prepared = [share_out(x, rank) if isinstance(x, DataLoader) else x for x in objects]
    return prepared[0] if len(prepared) == 1 else tuple(prepared)


def this_rank() -> Rank:
    return _process().rank()


def once(function: Callable[[], object]) -> None:
    """One worker calls `function` while the others wait. If that one dies, it is called again."""
    this_rank().once(function)
