"""TensorFlow Recommenders Addons' dynamic embedding: a cuckoo hash table on the ps task.

A row's weights and accumulator share an entry, and the ps task does the arithmetic. That takes half
the lookups and far fewer bytes than DynamicEmbeddingOptimizer, with its table for each slot.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_recommenders_addons as tfra

from ..arithmetic import EPSILON, Ints, ids_of_rows
from ..model import Model
from .serving import Json, serve
from .tensorflow_cluster import PS, Tensor, cluster, table_step

_FILL_BATCH = 1 << 18


class HashTable:
    def __init__(self, session: Any, model: Model) -> None:
        self._session = session
        self._model = model
        rows = sum(model.rows)
        with tf.device(PS):
            self._table = tfra.dynamic_embedding.CuckooHashTable(
                tf.int64, tf.float32, [0.0] * 2 * model.width, name=model.model, init_size=rows
            )
            self._ids = tf.compat.v1.placeholder(tf.int64, [None])
            self._found = self._pull(self._ids)
            fill = self._table.insert(self._ids, tf.zeros([tf.size(self._ids), 2 * model.width]))
        for first in range(0, rows, _FILL_BATCH):
            some = np.arange(first, min(rows, first + _FILL_BATCH), dtype=np.int64)
            session.run(fill, {self._ids: ids_of_rows(some)})
        self._table_step = functools.cache(functools.partial(table_step, session))

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        ids = ids_of_rows(batches)
        shape = (batches.shape[1], self._model.width)
        step = self._table_step(shape, request.get("repeats", False), self._pull, self._push)
        return lambda number: step(ids[number])

    def read(self, rows: Ints) -> object:
        return self._session.run(self._found, {self._ids: ids_of_rows(rows)})

    def _pull(self, ids: Tensor) -> Tensor:
        return self._table.lookup(ids)[:, : self._model.width]

    def _push(self, ids: Tensor, gradients: Tensor) -> Tensor:
        weights, squares = tf.split(self._table.lookup(ids), 2, axis=1)
        squares += tf.square(gradients)
        weights -= self._model.learning_rate * gradients / (tf.sqrt(squares) + EPSILON)
        return self._table.insert(ids, tf.concat([weights, squares], axis=1))


def main() -> None:
    versions = {"tensorflow-recommenders-addons": tfra.__version__, "tensorflow": tf.__version__}
    with cluster(__spec__.name) as session:
        serve(lambda model: HashTable(session, model), versions)


if __name__ == "__main__":
    main()
