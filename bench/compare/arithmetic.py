"""The ids and gradients that every contender uses. bench/drivers has the same in C++."""

import numpy as np
import numpy.typing as npt

Ints = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float32]

EPSILON = 1e-10  # Adagrad's.


def _mix(x: npt.NDArray[np.uint64]) -> npt.NDArray[np.uint64]:
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def ids_of_rows(rows: Ints) -> Ints:
    """Scatters row numbers over all of int64, for the contenders that hash."""
    return _mix(_mix(np.ones(1, np.uint64)) ^ rows.view(np.uint64)).view(np.int64)


def gradients_at(positions: Ints, width: int) -> Floats:
    """The gradients for these places in a batch. They are exact in 16 bits, and so are small sums.

    They vary by place, because Adagrad's steps do not depend on the size of a constant gradient.
    """
    four_rows = (1 + (np.arange(4)[:, None] + np.arange(width)) % 4) / 16
    return four_rows.astype(np.float32)[positions % 4]


def gradient_pattern(rows: int, width: int) -> Floats:
    return gradients_at(np.arange(rows, dtype=np.int64), width)
