"""A fingerprint of a data set, by which a job knows that all its workers have the same records.

It covers all of a `TensorDataset` or a `Subset`'s indices, and a sample of any other's records.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from tensorkeep.torch._common.generators import Generators, one_thread, reachable, seed_all

_RUNS, _RUN_LENGTH = 8, 32
_MOST_ITEMS, _DEEPEST = 10_000, 6


def checksum(value: object, start: int = 0, depth: int = 0) -> int:
    """A checksum of a value's contents, which unlike `hash` is equal in every process."""
    if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
        value = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data, start)
    if value is None or isinstance(value, int | float | str | bytes | range):
        return zlib.crc32(repr(value).encode(), start)
    for part in _parts(value) if depth < _DEEPEST else ():
        start = checksum(part, start, depth + 1)
    return start


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, Mapping):
        value = list(value.values())
    elif not isinstance(value, list | tuple | np.ndarray):
        value = list(getattr(value, "__dict__", {}).values())
    yield from value[:_MOST_ITEMS]


def _whole(data: object) -> list[object]:
    if isinstance(data, Subset):
        return [np.asarray(data.indices), *_whole(data.dataset)]
    return list(data.tensors) if isinstance(data, TensorDataset) else []


def _spread_over(size: int) -> list[int]:
    """A few runs of indices, evenly spaced."""
    starts = np.linspace(0, max(0, size - _RUN_LENGTH), _RUNS).astype(np.int64).tolist()
    return sorted({i for first in starts for i in range(first, min(size, first + _RUN_LENGTH))})


class _Sample(Dataset[str]):
    """A data set whose one record is the fingerprint, so that a loader's worker can compute it."""

    def __init__(self, data: Any, keys: Sequence[Any] | None) -> None:
        self._data, self._keys = data, keys

    def __getitem__(self, index: int) -> str:
        data = self._data
        size = len(data) if self._keys is None else "uncounted"
        keys = _spread_over(len(data)) if self._keys is None else list(self._keys)
        generators = Generators()
        generators.add(reachable({"data": data}))
        original = generators.states()
        seed_all(0)
        before = generators.states()
        try:
            with one_thread():
                fetch = getattr(data, "__getitems__", None)
                records = fetch(keys) if fetch else [data[key] for key in keys]
            drawn = {name for name, state in generators.states().items() if state != before[name]}
        finally:
            generators.restore(original)
        # A generator of the data set's own need not be seeded, as the global ones were just now.
        sample = records if drawn <= generators.global_names else None
        return f"{size} records, {checksum([_whole(data), sample]):08x}"


def fingerprint(
    data: Any, num_workers: int, options: Mapping[str, Any], keys: Sequence[Any] | None = None
) -> str:
    """`keys` names the records to sample, and is for a data set without a length.

    They are read where the script's loader would, as a file that is opened here must not be forked.
    """
    if num_workers == 0:
        return _Sample(data, keys)[0]
    loader = DataLoader(
        _Sample(data, keys),
        batch_size=None,
        sampler=[0],
        num_workers=1,
        worker_init_fn=_InitWorker(options.get("worker_init_fn")),
        multiprocessing_context=options.get("multiprocessing_context"),
        generator=torch.Generator(),
    )
    (found,) = loader
    return found  # type: ignore[no-any-return]


class _InitWorker:
    """Runs the script's `worker_init_fn`, which expects to find its own data set."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __call__(self, worker: int) -> None:
        info: Any = torch.utils.data.get_worker_info()
        if self._function is not None:
            object.__setattr__(info, "dataset", info.dataset._data)
            self._function(worker)
