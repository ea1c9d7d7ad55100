"""TensorFlow's parameter server. Its tables have a fixed size, so it is given row numbers."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..arithmetic import EPSILON, Ints
from ..model import Model
from .serving import Json, serve
from .tensorflow_cluster import PS, WORKER, Tensor, cluster, gradients_on_worker, table_step


class Variables:
    def __init__(self, session: Any, model: Model) -> None:
        self._session = session
        self._model = model
        shape = [sum(model.rows), model.width]
        with tf.device(PS):
            self._weights = tf.Variable(tf.zeros(shape))
            self._squares = tf.Variable(tf.zeros(shape))
            self._wanted = tf.compat.v1.placeholder(tf.int64, [None])
            # A gather on the variable would make each later dense read and update copy it.
            source = self._weights.read_value() if model.dense else self._weights
            self._found = tf.gather(source, self._wanted)
        session.run([self._weights.initializer, self._squares.initializer])
        self._table_step = functools.cache(functools.partial(table_step, session))
        self._dense_step = self._make_dense_step() if model.dense else None

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        if dense_step := self._dense_step:
            return lambda number: dense_step()
        shape = (batches.shape[1], self._model.width)
        step = self._table_step(shape, request.get("repeats", False), self._pull, self._push)
        return lambda number: step(batches[number])

    def read(self, rows: Ints) -> object:
        return self._session.run(self._found, {self._wanted: rows})

    def _pull(self, rows: Tensor) -> Tensor:
        return tf.gather(self._weights, rows)

    def _push(self, rows: Tensor, gradients: Tensor) -> Tensor:
        return tf.raw_ops.ResourceSparseApplyAdagradV2(
            grad=gradients, indices=rows, **self._adagrad_arguments()
        )

    def _adagrad_arguments(self) -> Json:
        state = {"var": self._weights.handle, "accum": self._squares.handle}
        return state | {"lr": self._model.learning_rate, "epsilon": EPSILON}

    def _make_dense_step(self) -> Callable[[], object]:
        gradient = gradients_on_worker(self._session, (self._model.rows[0], 1))
        with tf.device(PS):
            weights = self._weights.read_value()
        with tf.device(WORKER):
            corner = weights[0, 0]
            with tf.control_dependencies([corner]):
                sent = gradient.read_value()
        with tf.device(PS):
            update = tf.raw_ops.ResourceApplyAdagradV2(grad=sent, **self._adagrad_arguments())
        step: Callable[[], object] = self._session.make_callable([corner, update])
        return step


def main() -> None:
    with cluster(__spec__.name) as session:
        serve(lambda model: Variables(session, model), {"tensorflow": tf.__version__})


if __name__ == "__main__":
    main()
