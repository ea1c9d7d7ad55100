"""Which records a minibatch has. It follows from the seed alone, so every worker agrees."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt

Shuffle = Literal["none", "records", "tasks"]
Indices = npt.NDArray[np.int64]

_ROUNDS = 6


def derive_seed(*parts: object) -> int:
    """63 bits that depend on every part, and on no library's version."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _mix(x: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def permute(positions: Indices, size: int, seed: int) -> Indices:
    """Looks positions up in a permutation of range(size) that is never held in memory.

    A Feistel network permutes the next power of four, and is applied again to what falls outside.
    """
    half = np.uint64(max(1, ((size - 1).bit_length() + 1) // 2))
    mask = (np.uint64(1) << half) - np.uint64(1)
    keys = [np.uint64(derive_seed(seed, round_)) for round_ in range(_ROUNDS)]
    values = positions.astype(np.uint64)
    pending = np.arange(len(values))
    while len(pending) > 0:
        left, right = values[pending] >> half, values[pending] & mask
        for key in keys:
            left, right = right, left ^ (_mix(right + key) & mask)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= size]
    return values.astype(np.int64)


@dataclass(frozen=True)
class Order:
    """The order of one stage's records."""

    size: int
    batch_size: int
    shuffle: Shuffle
    batches_per_task: int
    seed: int
    left_out: int = 0
    """Records beyond `size`. With records shuffled, each epoch leaves others out."""

    @property
    def batches(self) -> int:
        """In one epoch. Only the last may be short."""
        return -(-self.size // self.batch_size)

    def indices(self, epoch: int, batch: int) -> Indices:
        seed = derive_seed(self.seed, epoch)
        if self.shuffle == "tasks":
            # A short last run stays last, so that every minibatch is one range of records.
            runs = self.size // (self.batches_per_task * self.batch_size)
            run, offset = divmod(batch, self.batches_per_task)
            if run < runs:
                batch = (
                    int(permute(np.array([run]), runs, seed)[0]) * self.batches_per_task + offset
                )
        first = batch * self.batch_size
        positions = np.arange(first, min(first + self.batch_size, self.size), dtype=np.int64)
        return (
            permute(positions, self.size + self.left_out, seed)
            if self.shuffle == "records"
            else positions
        )
