"""What each rank leaves on the shards with its steps, for its replacement and for the others.

It is versioned with the model, in a table of the package's own. docs/design/checkpoints.md has
the format.
"""

from __future__ import annotations

import array
import enum
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkeep._client import Client
from tensorkeep._optimizers import SGD
from tensorkeep.torch._common.arrays import Floats, Ids
from tensorkeep.torch._common.update import Update

TABLE = "tensorkeep:ranks 1"
_WIDTH = 256
_LENGTH_WORDS = 4
_SERIES_WIDTH = _WIDTH // 2


class Key(enum.IntEnum):
    PROGRESS = 0
    KEPT = 1
    GENERATORS = 2
    GRADIENTS = 3
    LOSSES = 4


def to_words(data: bytes) -> Floats:
    """Bytes as floats, since the shards take nothing else. Their number must be even."""
    return np.frombuffer(data, "<u2").astype(np.float32)


def from_words(words: Floats) -> bytes:
    return words.astype("<u2").tobytes()


def encode(value: Any) -> Floats:
    text = json.dumps(value, separators=(",", ":")).encode()
    return to_words(text + b" " * (len(text) % 2))


def decode(words: Floats) -> Any:
    """None for a record that has never been written."""
    return json.loads(from_words(words)) if len(words) > 0 else None


class Records:
    def __init__(self, client: Client) -> None:
        self._table = client.embedding_table(TABLE, _WIDTH, SGD())

    def write(self, update: Update, rank: int, key: Key, values: Floats) -> None:
        rows = np.zeros((_rows_for(len(values)), _WIDTH), np.float32)
        flat = rows.reshape(-1)
        flat[:_LENGTH_WORDS] = to_words(len(values).to_bytes(8, "little"))
        flat[_LENGTH_WORDS : _LENGTH_WORDS + len(values)] = values
        update.assign.setdefault(self._table, []).append((_ids(rank, key, len(rows)), rows))

    def read(self, ranks: Sequence[int], key: Key, version: int) -> list[Floats]:
        heads = self._table.pull([_ids(rank, key, 1)[0] for rank in ranks], version=version)
        lengths = [int.from_bytes(from_words(head[:_LENGTH_WORDS]), "little") for head in heads]
        ids = [_ids(rank, key, _rows_for(n)) for rank, n in zip(ranks, lengths, strict=True)]
        rows = self._table.pull(np.concatenate(ids), version=version)
        records = np.split(rows, np.cumsum([len(each) for each in ids])[:-1])
        return [
            record.reshape(-1)[_LENGTH_WORDS : _LENGTH_WORDS + length]
            for record, length in zip(records, lengths, strict=True)
        ]

    def append(
        self, update: Update, rank: int, key: Key, series: array.array[float], stored: int
    ) -> None:
        """A series only grows, so the rows that its first `stored` values fill are not written."""
        if len(series) > stored:
            first = stored // _SERIES_WIDTH
            words = to_words(series[first * _SERIES_WIDTH :].tobytes())
            rows = np.pad(words, (0, -len(words) % _WIDTH)).reshape(-1, _WIDTH)
            ids = first + _ids(rank, key, len(rows))
            update.assign.setdefault(self._table, []).append((ids, rows))

    def series(self, rank: int, key: Key, length: int, version: int) -> array.array[float]:
        rows = self._table.pull(_ids(rank, key, -(-length // _SERIES_WIDTH)), version=version)
        return array.array("f", from_words(rows))[:length]


def _rows_for(length: int) -> int:
    return -(-(_LENGTH_WORDS + length) // _WIDTH)


def _ids(rank: int, key: Key, rows: int) -> Ids:
    return (rank << 40) + (key << 32) + np.arange(rows, dtype=np.int64)
