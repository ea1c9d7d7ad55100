"""Walks through a stage's batches, with the models readied for each."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import nn

from tensorkeep._errors import NotFoundError
from tensorkeep._stages import Minibatch, Stage
from tensorkeep.torch._common.generators import seed_all
from tensorkeep.torch._embedding import lookups_of
from tensorkeep.torch._job.cursor import Cursor
from tensorkeep.torch._job.loader import Loaded
from tensorkeep.torch._tables.forecast import Forecast
from tensorkeep.torch._tables.look_ahead import LookAhead
from tensorkeep.torch._tables.rows import Lookup, Prefetch

Inputs = Callable[[Any], Mapping[nn.Module, Any]]
"""From a batch to what each embedding module will be called with."""


def training_batches(
    cursor: Cursor, stage: Stage, loader: Iterator[Loaded | None], inputs: Inputs | None
) -> Iterator[Any]:
    """Each batch is the cursor's turn until the next is asked for.

    In sync mode a step waits for one round trip. While its push is under way, the next batch is
    loaded and its weights are asked for, which the shards send as soon as the step has made them.
    """
    forecast = Forecast() if cursor.sync and inputs is None else None

    def lookups_in(loaded: Loaded | None) -> list[Lookup]:
        if loaded is None or loaded.minibatch.is_padding:
            return []
        if inputs is not None:
            return lookups_of(inputs(loaded.batch))
        return forecast.lookups(loaded.batch) if forecast else []

    def start_prefetch(loaded: Loaded) -> Prefetch | None:
        lookups = lookups_in(loaded)
        return Prefetch(cursor.client, lookups, loaded.minibatch.version) if lookups else None

    loader = LookAhead(cursor.client, loader, lookups_in)
    ahead: Loaded | None = None
    fetching: Prefetch | None = None
    while current := ahead or next(filter(None, loader), None):
        minibatch, prefetch = current.minibatch, fetching or start_prefetch(current)
        ahead = fetching = None
        if not cursor.begin(stage, minibatch, prefetch) or minibatch.is_padding:
            cursor.end(was_needed=False)
            cursor.finish()
            continue
        stage.lease_ahead()
        if inputs is not None and cursor.may_stay_at_version():
            ahead = next(loader, None)
            if ahead and ahead.minibatch.version == minibatch.version:
                fetching = start_prefetch(ahead)
        elif not current.may_be_reused:
            loader.before(current)
        lookups: list[Lookup] = []
        cursor.models.view.lookups = lookups
        seed_all(minibatch.seed)
        try:
            yield current.batch
        except GeneratorExit:
            if minibatch.path:
                print(f"tensorkeep: the loop ended in a batch of {minibatch.path}", file=sys.stderr)
            raise
        cursor.end(was_needed=True)
        try:
            if forecast is not None:
                forecast.review(current.batch, lookups, prefetch)
            if cursor.sync and (ahead := ahead or next(loader, None)):
                cursor.prefetch_dense(ahead.minibatch)
                fetching = fetching or start_prefetch(ahead)
        finally:
            cursor.finish()  # So that an error in loading is not held against this minibatch.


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
    for minibatch, batch, _ in filter(None, loader):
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
