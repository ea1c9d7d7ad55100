"""Redis as a row store: MGET fetches weights and accumulators, and MSET writes them back updated.

Keys and values have fixed sizes, so NumPy frames and parses whole commands at once. That is less
work for each key than hiredis does, and leaves the time to the server.
"""

import socket
import subprocess
import time
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from ..arithmetic import EPSILON, Floats, Ints, gradient_pattern, ids_of_rows
from ..model import Model
from .serving import Json, free_port, serve, server_process

Octets = npt.NDArray[np.uint8]

# Pipelined commands of this many keys stay in the cache, and let the two sides overlap.
_KEYS_PER_COMMAND = 1024
_FILL_BATCH = 1 << 16


def _bulk_strings(*columns: Ints | Floats) -> Octets:
    """For each index, the protocol's bulk string of each column's entry."""
    count, parts = len(columns[0]), []
    for column in columns:
        octets = column.reshape(count, -1).view(np.uint8)
        head, tail = (np.frombuffer(b, np.uint8) for b in (b"$%d\r\n" % octets.shape[1], b"\r\n"))
        parts += [
            np.broadcast_to(head, (count, len(head))),
            octets,
            np.broadcast_to(tail, (count, 2)),
        ]
    return np.concatenate(parts, axis=1)


class Connection:
    def __init__(self, port: int, server: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + 30
        while True:
            try:
                self._socket = socket.create_connection(("127.0.0.1", port))
                break
            except ConnectionRefusedError:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(60)
        self._replies = self._socket.makefile("rb")

    def mget(self, ids: Ints, floats: int) -> Floats:
        """Every id must have a value of so many floats."""
        head = len(b"$%d\r\n" % (4 * floats))
        strings = np.empty((len(ids), head + 4 * floats + 2), np.uint8)
        for first in self._send(b"MGET", _bulk_strings(ids), 1):
            part = strings[first : first + _KEYS_PER_COMMAND]
            self._expect(b"*%d\r\n" % len(part))
            if self._replies.readinto(part.data) != part.size:
                raise ConnectionError("Redis closed the connection")
        return np.ascontiguousarray(strings[:, head:-2]).view(np.float32)

    def mset(self, ids: Ints, values: Floats) -> None:
        for _ in self._send(b"MSET", _bulk_strings(ids, values), 2):
            self._expect(b"+OK\r\n")

    def _send(self, verb: bytes, strings: Octets, strings_per_key: int) -> range:
        firsts = range(0, len(strings), _KEYS_PER_COMMAND)
        for first in firsts:
            part = strings[first : first + _KEYS_PER_COMMAND]
            head = b"*%d\r\n$4\r\n%b\r\n" % (1 + strings_per_key * len(part), verb)
            self._socket.sendall(head + part.tobytes())
        return firsts

    def _expect(self, line: bytes) -> None:
        if (reply := self._replies.readline()) != line:
            raise ConnectionError(f"Redis replied {reply!r}")


class Rows:
    """Keys are bare ids, so a server holds only one model."""

    def __init__(self, connection: Connection, model: Model) -> None:
        self._connection = connection
        self._model = model
        ids = ids_of_rows(np.arange(sum(model.rows), dtype=np.int64))
        zeros = np.zeros((_FILL_BATCH, 2 * model.width), np.float32)
        for first in range(0, len(ids), _FILL_BATCH):
            some = ids[first : first + _FILL_BATCH]
            connection.mset(some, zeros[: len(some)])

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        ids = ids_of_rows(batches)
        width = self._model.width
        gradients = gradient_pattern(batches.shape[1], width).ravel()
        columns = np.arange(width)

        def step(number: int) -> Floats:
            distinct, positions = np.unique(ids[number], return_inverse=True)
            entries = self._connection.mget(distinct, 2 * width)
            weights, squares = entries[:, :width], entries[:, width:]
            pulled: Floats = weights[positions]
            sums = np.zeros(weights.shape, np.float32)
            # In one dimension NumPy has a fast path for this.
            np.add.at(sums.ravel(), (positions[:, None] * width + columns).ravel(), gradients)
            squares += sums * sums
            weights -= self._model.learning_rate * sums / (np.sqrt(squares) + EPSILON)
            self._connection.mset(distinct, entries)
            return pulled

        return step

    def read(self, rows: Ints) -> object:
        width = self._model.width
        return self._connection.mget(ids_of_rows(rows), 2 * width)[:, :width]


def main() -> None:
    version = subprocess.check_output(["redis-server", "--version"], text=True).split()[2]
    port = free_port()
    # Nothing is persisted, and nothing forks, so huge pages do no harm.
    settings = ["--save", "", "--appendonly", "no", "--disable-thp", "no"]
    with server_process(
        "redis-server", "--bind", "127.0.0.1", "--port", str(port), *settings
    ) as server:
        connection = Connection(port, server)
        serve(lambda model: Rows(connection, model), {"redis": version.removeprefix("v=")})


if __name__ == "__main__":
    main()
