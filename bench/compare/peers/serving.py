"""Answers the arena's requests for a contender written in Python."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from ..arithmetic import Ints
from ..model import Model

Json = dict[str, Any]


class Store(Protocol):
    """A contender's copy of a model. Its tables lie end to end in one, which saves it calls."""

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        """Does what need not be timed, and returns the function that takes step k.

        `batches` has row numbers, and is empty for a dense tensor.
        """
        ...

    def read(self, rows: Ints) -> object:
        """The weights of those rows, as anything that NumPy converts."""
        ...


def _run(store: Store, request: Json) -> Json:
    batches = np.empty((0, 0), np.int64)
    if "file" in request:
        batches = np.fromfile(request["file"], np.int64).reshape(-1, request["batch"])
    step = store.prepare(batches, request)
    ms = []
    start = now = time.perf_counter()
    for number in range(request["steps"]):
        step(number)
        before, now = now, time.perf_counter()
        ms.append(1000 * (now - before))
        if now - start >= request["seconds"]:
            break
    return {"wall_ms": 1000 * (now - start), "ms": ms}


def serve(create: Callable[[Model], Store], versions: dict[str, str]) -> None:
    """Returns when the standard input ends."""
    stores: dict[str, Store] = {}
    with os.fdopen(os.dup(1), "w", buffering=1) as replies:
        os.dup2(2, 1)  # Whatever a library prints is no reply.
        print(json.dumps({"versions": versions}), file=replies)
        for line in sys.stdin:
            request = json.loads(line)
            verb, reply = request.pop("verb"), {}
            if verb == "create":
                stores[request["model"]] = create(Model(**request))
            elif verb == "run":
                reply = _run(stores[request["model"]], request)
            else:
                values = stores[request["model"]].read(np.array(request["rows"], np.int64))
                reply = {"values": np.asarray(values).ravel().tolist()}
            print(json.dumps(reply), file=replies)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def server_process(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as server:
        try:
            yield server
        finally:
            server.kill()
