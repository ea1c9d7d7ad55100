"""One generation of an all-reduce group. It leaves torch's default process group alone."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store, TCPStore

from tensorkeep._errors import InvalidArgumentError

Backend = str | Callable[[Store, int, int, timedelta], Any]
"""The name of one of torch's, or what makes a process group from (store, rank, size, timeout)."""

_LOOPBACK = "127.0.0.1"


class GroupFailedError(Exception):
    """A member has died or is late. The group is of no more use."""


def check_backend(backend: Backend) -> None:
    available = {"gloo": dist.is_gloo_available(), "nccl": dist.is_nccl_available()}
    if not callable(backend) and not available.get(backend):
        names = [name for name, present in available.items() if present]
        raise InvalidArgumentError(f"all_reduce is one of {names} or a function, not {backend!r}")


class Collectives:
    """Listens from the start, so that its `address` can be offered before the ranks are known."""

    def __init__(self, backend: Backend, timeout: float, master_address: str) -> None:
        self._backend = backend
        self._timeout = timedelta(seconds=timeout)
        local = master_address.rpartition(":")[0] in (_LOOPBACK, "localhost")
        if local:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        # Left to itself, a store would listen on every interface.
        self._listener = socket.create_server((_LOOPBACK if local else socket.gethostname(), 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._group: Any = None

    def connect(self, store_address: str, rank: int, size: int) -> None:
        host, _, port = store_address.rpartition(":")
        with _failures():
            store = TCPStore(
                host,
                int(port),
                is_master=rank == 0,
                timeout=self._timeout,
                wait_for_workers=False,
                master_listen_fd=self._listener.detach() if rank == 0 else None,
            )
            self._group = self._make_group(store, rank, size)

    def sum(self, values: torch.Tensor) -> None:
        with _failures():
            self._group.allreduce([values]).wait()

    def broadcast(self, values: torch.Tensor, source: int) -> None:
        with _failures():
            self._group.broadcast(values, source).wait()

    def close(self) -> None:
        """Its connections end, which tells the other members at once."""
        self._listener.close()
        group, self._group = self._group, None
        if group is not None:
            group.abort()

    def _make_group(self, store: Store, rank: int, size: int) -> Any:
        if callable(self._backend):
            return self._backend(store, rank, size, self._timeout)
        if self._backend == "gloo":
            return dist.ProcessGroupGloo(store, rank, size, self._timeout)
        options = dist.ProcessGroupNCCL.Options()
        options._timeout = self._timeout
        return dist.ProcessGroupNCCL(store, rank, size, options)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GroupFailedError(str(error)) from None
