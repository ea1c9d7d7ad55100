"""The files that a job follows, each as a data set."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils.data import default_collate

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._stages import Minibatch
from tensorkeep.torch._job.loader import Collate, Data, fetch


class FollowedFiles:
    """Keeps the file that it has read last open. DataLoader workers each get a copy."""

    def __init__(self, open_file: Callable[[str], Data], collate: Collate | None, batch_size: int):
        if not callable(open_file):
            raise InvalidArgumentError(
                "job.follow takes a function from a file's path to its data set, such as "
                "tk.torch.Parquet. The folder is the --data of `tensorkeep train`"
            )
        self._open_file = open_file
        self._collate = collate or default_collate
        self._batch_size = batch_size
        self._open: tuple[int, Data] | None = None
        self._columns: set[str] | None = None

    def inspect(self, path: str) -> int:
        """Loads every batch, so that a bad record is found before any is trained on."""
        data = self._open_file(path)
        records = range(len(data))
        for start in records[:: self._batch_size]:
            batch = self._collate(fetch(data, list(records[start:][: self._batch_size])))
            if isinstance(batch, Mapping):
                self._check_columns(set(batch))
        return len(records)

    def _check_columns(self, columns: set[str]) -> None:
        """The loop would fail on a batch that lacks a column, and that would end the job."""
        if self._columns is None:
            self._columns = columns
        if lacking := self._columns - columns:
            names = ", ".join(sorted(map(repr, lacking)))
            raise InvalidArgumentError(f"it lacks {names}, which the first file has")

    def records_of(self, minibatch: Minibatch) -> Any:
        if self._open is None or self._open[0] != minibatch.source:
            self._open = minibatch.source, self._open_file(minibatch.path)
        return fetch(self._open[1], minibatch.indices.tolist())


def scores_of(logits: torch.Tensor, labels: torch.Tensor) -> list[float]:
    """A probability, a label and a weight for each record."""
    logits, labels = (torch.as_tensor(x).detach().cpu().float().flatten() for x in (logits, labels))
    if logits.shape != labels.shape:
        raise InvalidArgumentError(f"there are {len(logits)} logits, and {len(labels)} labels")
    if ((labels != 0) & (labels != 1)).any():
        raise InvalidArgumentError("job.report_scores takes logits, and then labels of 0 or 1")
    return torch.stack([logits.sigmoid(), labels, torch.ones_like(labels)], 1).flatten().tolist()
