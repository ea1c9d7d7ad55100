"""What the two TensorFlow peers share: a ps task in another process, and a worker in this one."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from ..arithmetic import gradient_pattern
from .serving import free_port, server_process

PS = "/job:ps/task:0/device:CPU:0"
WORKER = "/job:worker/task:0/device:CPU:0"

Tensor = Any


def _server(job: str, ports: list[str]) -> Any:
    addresses = {"ps": [f"127.0.0.1:{ports[0]}"], "worker": [f"127.0.0.1:{ports[1]}"]}
    return tf.distribute.Server(addresses, job_name=job, task_index=0, protocol="grpc")


@contextlib.contextmanager
def cluster(module: str) -> Iterator[Any]:
    """Yields a session on the worker. `module` is run again as the ps task, and stays in here."""
    tf.compat.v1.disable_eager_execution()
    if ports := sys.argv[1:]:
        _server("ps", ports).join()
    ports = [str(free_port()), str(free_port())]
    with server_process(sys.executable, "-m", module, *ports):
        worker = _server("worker", ports)
        yield tf.compat.v1.Session(worker.target)


def gradients_on_worker(session: Any, shape: tuple[int, int]) -> Tensor:
    with tf.device(WORKER):
        given = tf.compat.v1.placeholder(tf.float32, shape)
        variable = tf.Variable(given)
    session.run(variable.initializer, {given: gradient_pattern(*shape)})
    return variable


def table_step(
    session: Any,
    shape: tuple[int, int],
    repeats: bool,
    pull: Callable[[Tensor], Tensor],
    push: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[object], object]:
    """One graph for the whole step, as in training: the gradients leave once the rows have come.

    Repeats are summed on the worker. Where there are many, only distinct rows are pulled, too.
    """
    gradients = gradients_on_worker(session, shape)
    with tf.device(WORKER):
        ids = tf.compat.v1.placeholder(tf.int64, shape[:1])
        distinct, positions = tf.unique(ids)
        with tf.device(PS):
            rows = pull(distinct if repeats else ids)
        if repeats:
            rows = tf.gather(rows, positions)
        # Fetching a value that the worker computes keeps the pull from being optimized away.
        corner = rows[0, 0]
        with tf.control_dependencies([corner]):
            sums = tf.math.unsorted_segment_sum(gradients, positions, tf.size(distinct))
    with tf.device(PS):
        update = push(distinct, sums)
    step: Callable[[object], object] = session.make_callable([corner, update], [ids])
    return step
