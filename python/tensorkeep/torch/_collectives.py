"""One generation of an all-reduce group. It leaves torch's default process group alone."""

from __future__ import annotations

import functools
import ipaddress
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Store, TCPStore

from tensorkeep._errors import InvalidArgumentError, UnavailableError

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


@functools.cache
def _own_ip(master_address: str, patience: float) -> str:
    """The IP that this host reaches the master from. Its host name may resolve nowhere."""
    host, _, port = master_address.rpartition("/")[2].rpartition(":")
    deadline = time.monotonic() + patience
    while True:
        try:
            return _source_ip(host.strip("[]"), port)
        except OSError as error:  # A master that is being relaunched may be missing from the DNS.
            if time.monotonic() >= deadline:
                raise UnavailableError(
                    f"all-reduce finds no route to the master at {master_address}: {error}"
                ) from None
            time.sleep(0.2)


def _source_ip(host: str, port: str) -> str:
    # IPv4 if there is a choice, since all members need the same family.
    family, kind, _, _, target = min(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # This picks a route, and sends nothing.
        ip: str = probe.getsockname()[0]
    return _LOOPBACK if ipaddress.ip_address(ip).is_loopback else ip


class Collectives:
    """Listens from the start, so that its `address` can be offered before the ranks are known.

    The store and the collectives have neither a token nor TLS.
    """

    def __init__(self, backend: Backend, timeout: float, master_address: str) -> None:
        self._backend = backend
        self._timeout = timedelta(seconds=timeout)
        self._ip = _own_ip(master_address, timeout)
        if self._ip == _LOOPBACK and backend != "gloo":  # Only the environment reaches these.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        # Left to itself, a store would listen on every interface.
        family = socket.AF_INET6 if ":" in self._ip else socket.AF_INET
        self._listener = socket.create_server((self._ip, 0), family=family)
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
            return self._make_gloo(store, rank, size)
        options = dist.ProcessGroupNCCL.Options()
        options._timeout = self._timeout
        return dist.ProcessGroupNCCL(store, rank, size, options)

    def _make_gloo(self, store: Store, rank: int, size: int) -> Any:
        if os.environ.get("GLOO_SOCKET_IFNAME"):
            return dist.ProcessGroupGloo(store, rank, size, self._timeout)
        # Left to itself, gloo would go by the host name, and fall back on loopback.
        gloo: Any = dist.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=self._ip)]
        options._timeout = self._timeout
        return gloo(store, rank, size, options)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GroupFailedError(str(error)) from None
