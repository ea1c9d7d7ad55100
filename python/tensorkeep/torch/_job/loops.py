"""Walks through a stage's batches, with the models readied for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import nn

from tensorkeep._errors import NotFoundError
from tensorkeep._stages import Minibatch, Stage
from tensorkeep.torch._common.generators import seed_all
from tensorkeep.torch._embedding import lookups_of
from tensorkeep.torch._job.cursor import Cursor
from tensorkeep.torch._job.loader import Loaded
from tensorkeep.torch._tables.rows import Prefetch

Inputs = Callable[[Any], Mapping[nn.Module, Any]]
"""From a batch to what each embedding module will be called with."""


def training_batches(
    cursor: Cursor, stage: Stage, loader: Iterator[Loaded | None], inputs: Inputs | None
) -> Iterator[Any]:
    """Each batch is the cursor's turn until the next is asked for."""

    def start_prefetch(loaded: Loaded) -> Prefetch | None:
        if inputs is None:
            return None
        return Prefetch(cursor.client, lookups_of(inputs(loaded.batch)), loaded.minibatch.version)

    ahead: Loaded | None = None
    fetching: Prefetch | None = None
    while current := ahead or next(filter(None, loader), None):
        minibatch = current.minibatch
        is_needed = cursor.begin(stage, minibatch, fetching or start_prefetch(current))
        ahead = next(loader, None) if inputs else None
        # A later step's rows exist only after this push, so those are fetched when its turn comes.
        same_version = ahead is not None and ahead.minibatch.version == minibatch.version
        fetching = start_prefetch(ahead) if ahead and same_version else None
        if is_needed:
            seed_all(minibatch.seed)
            yield current.batch
        cursor.end(was_needed=is_needed)


def read_batches(
    cursor: Cursor,
    stage: Stage,
    loader: Iterator[Loaded | None],
    function: Callable[[Any], Any],
    version: int | None,
) -> Iterator[tuple[Minibatch, Any]]:
    """What `function` makes of each batch, at `version` or the stage's own.

    The caller finishes the minibatch.
    """
    shown: int | None = None
    for minibatch, batch in filter(None, loader):
        try:
            wanted = minibatch.version if version is None else version
            if shown is None or shown != wanted:
                cursor.show(wanted)
                shown = wanted
            seed_all(minibatch.seed)
            result = function(batch)
        except NotFoundError:
            # A slow worker's tasks go to others, and the version is let go once they are through.
            while stage.take(wait=False) is not None:
                pass
            if stage.done:
                return
            raise
        yield minibatch, result
