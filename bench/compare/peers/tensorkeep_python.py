"""Tensorkeep through its Python package."""

from collections.abc import Callable

import numpy as np

import tensorkeep as tk

from ..arithmetic import Ints, gradient_pattern, ids_of_rows
from ..model import Model
from .serving import Json, serve

_FILL_BATCH = 32_768


class Table:
    def __init__(self, client: tk.Client, model: Model) -> None:
        self._client = client
        self._width = model.width
        optimizer = tk.Adagrad(lr=model.learning_rate)
        self._table = client.embedding_table(model.model, model.width, optimizer, tk.Zeros())
        ids = ids_of_rows(np.arange(sum(model.rows), dtype=np.int64))
        zeros = np.zeros((_FILL_BATCH, model.width), np.float32)
        for first in range(0, len(ids), _FILL_BATCH):
            some = ids[first : first + _FILL_BATCH]
            client.push(assign={self._table: (some, zeros[: len(some)])})

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        ids = ids_of_rows(batches)
        gradients = gradient_pattern(batches.shape[1], self._width)

        def step(number: int) -> None:
            self._table.pull(ids[number])
            self._client.push({self._table: (ids[number], gradients)})

        return step

    def read(self, rows: Ints) -> object:
        return self._table.pull(ids_of_rows(rows))


def main() -> None:
    with tk.LocalCluster(mode="async", durability="none") as cluster:
        client = tk.connect(cluster.address)
        serve(lambda model: Table(client, model), {"tensorkeep": tk.__version__})


if __name__ == "__main__":
    main()
