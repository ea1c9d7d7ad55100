"""Follows a sample of one contender's rows through its steps, in plain arithmetic."""

import numpy as np
import numpy.typing as npt

from .arithmetic import EPSILON, Ints, gradients_at
from .model import Model

Doubles = npt.NDArray[np.float64]

_ROWS_CHECKED = 512


class WrongRowsError(Exception):
    """A contender's rows are not what its steps should have made them."""


class Replay:
    def __init__(self, model: Model) -> None:
        self._model = model
        rows = sum(model.rows)
        # Every so many rows one is followed. It is prime, so no table's or client's are left out.
        self._stride = 4099 if model.dense else 97 if rows >= 1_000_000 else 7
        shape = (rows // self._stride + 1, model.width)
        self._weights = np.zeros(shape)
        self._squares = np.zeros(shape)
        self._means = np.zeros(shape)
        self._steps = 0

    def follow(self, batches: Ints | None, steps: int, bag: int = 0) -> Ints:
        """Takes a turn's steps, and returns some of the rows that they changed, ascending.

        A dense tensor has no `batches`. With a `bag`, so many ids in a row share a gradient.
        """
        if batches is None:
            batches = np.arange(self._model.rows[0], dtype=np.int64)[None]
        followed = [np.flatnonzero(batch % self._stride == 0) for batch in batches[:steps]]
        changed = np.zeros(len(self._weights), bool)
        for step in range(steps):
            positions = followed[step % len(batches)]
            rows = batches[step % len(batches), positions] // self._stride
            distinct, inverse = np.unique(rows, return_inverse=True)
            sums = np.zeros((len(distinct), self._model.width))
            gradients = gradients_at(positions // max(bag, 1), self._model.width)
            np.add.at(sums, inverse, gradients.astype(np.float64))
            self._step(distinct, sums)
            changed[distinct] = True
        sample = np.flatnonzero(changed)
        return sample[:: len(sample) // _ROWS_CHECKED + 1] * self._stride

    def check(self, rows: Ints, values: list[float], tolerance: float, bag: int = 0) -> None:
        """Raises unless `values` are those of `rows`, or the sums of each `bag` of them."""
        expected = self._weights[rows // self._stride]
        if bag:
            expected = np.add.reduceat(expected, np.arange(0, len(rows), bag))
        if len(rows) == 0 or len(values) != expected.size:
            raise WrongRowsError(f"{len(values)} values came back for {len(rows)} rows")
        found = np.array(values, np.float64).reshape(expected.shape)
        if (
            self._model.storage == "bfloat16"
            and (found.astype(np.float32).view(np.uint32) & 0xFFFF).any()
        ):
            raise WrongRowsError("the rows have more bits than bfloat16 can store")
        wrong = np.argwhere(~np.isclose(found, expected, rtol=tolerance, atol=0))
        if len(wrong) > 0:
            at, column = wrong[0]
            raise WrongRowsError(
                f"{len(wrong)} of {expected.size} sampled values are wrong: row "
                f"{rows[at * max(bag, 1)]} has {found[at, column]:.6g} in column {column}, "
                f"and should have {expected[at, column]:.6g}"
            )

    def _step(self, rows: Ints, gradients: Doubles) -> None:
        self._steps += 1
        rule = self._model.rule
        if rule == "sgd":
            change = gradients
        elif rule == "adam":
            self._means[rows] = 0.9 * self._means[rows] + 0.1 * gradients
            self._squares[rows] = 0.999 * self._squares[rows] + 0.001 * gradients**2
            root = np.sqrt(self._squares[rows] / (1 - 0.999**self._steps))
            change = self._means[rows] / (1 - 0.9**self._steps) / (root + 1e-8)
        else:
            squares = gradients**2
            rowwise = rule == "rowwise-adagrad"
            self._squares[rows] += squares.mean(axis=1, keepdims=True) if rowwise else squares
            change = gradients / (np.sqrt(self._squares[rows]) + EPSILON)
        self._weights[rows] -= self._model.learning_rate * change
