"""One generation of an all-reduce group. It leaves torch's default process group alone."""

from __future__ import annotations

import functools
import hmac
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
from torch._C._distributed_c10d import Store

from tensorkeep._errors import InvalidArgumentError, UnavailableError
from tensorkeep.torch._all_reduce.rendezvous import RendezvousClient, RendezvousServer, proof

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
def _own_ip(master_address: str, timeout: float) -> str:
    """The IP that this host reaches the master from. Its host name may resolve nowhere."""
    host, _, port = master_address.rpartition("/")[2].rpartition(":")
    deadline = time.monotonic() + timeout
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
    """One member's end of a group. It listens from the start, before the ranks are known.

    The address holds the group's secret, so it is for the master alone.
    """

    def __init__(self, backend: Backend, timeout: float, master_address: str) -> None:
        self._backend = backend
        self._timeout = timedelta(seconds=timeout)
        self._ip = _own_ip(master_address, timeout)
        if self._ip == _LOOPBACK and backend != "gloo":
            # The sockets of other backends can be chosen only through the environment.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        # Beyond loopback, only a job that was started with --insecure has no token.
        if self._ip != _LOOPBACK and backend != "gloo" and os.environ.get("TENSORKEEP_TOKEN_FILE"):
            raise InvalidArgumentError(
                f"other machines can reach this worker at {self._ip}, and only gloo's connections "
                'can be authenticated; use all_reduce="gloo", or start the job with --insecure'
            )
        self._server = RendezvousServer(self._ip, self._timeout)
        self.address = self._server.address
        self._client: RendezvousClient | None = None
        self._group: Any = None

    def connect(self, rendezvous: str, rank: int, size: int) -> None:
        if rank == 0:
            self._server.serve()
        else:
            self._server.close()
        with _failures():
            self._client = RendezvousClient(rendezvous, self._timeout)
            self._group = self._make_group(self._client, rank, size)
            if self._backend == "gloo":
                self._authenticate_members(rendezvous, rank, size)

    def sum(self, values: torch.Tensor) -> None:
        with _failures():
            self._group.allreduce([values]).wait()

    def broadcast(self, values: torch.Tensor, source: int) -> None:
        with _failures():
            self._group.broadcast(values, source).wait()

    def close(self) -> None:
        """Ends this member's connections, which tells the other members at once."""
        self._server.close()
        group, self._group = self._group, None
        if hasattr(group, "abort"):  # Gloo's connections end with the last reference in any case.
            group.abort()
        if self._client is not None:
            self._client.close()

    def _authenticate_members(self, rendezvous: str, rank: int, size: int) -> None:
        """Gloo takes whoever connects first for a member. So each connection carries a proof first.

        A proof is good for one direction of one connection. Gloo has a connection for each pair
        and interface, and picks the interface by the tag.
        """
        interfaces = os.environ.get("GLOO_SOCKET_IFNAME", "").count(",") + 1
        for tag in range(interfaces):
            sends, receipts = [], []
            for peer in (peer for peer in range(size) if peer != rank):
                own = proof(rendezvous, f"gloo {rank} {peer} {tag}".encode())
                sent = torch.tensor(list(own), dtype=torch.uint8, device="cpu")
                received = torch.zeros_like(sent)
                sends.append(self._group.send([sent], peer, tag))
                receipts.append((peer, received, self._group.recv([received], peer, tag)))
            for peer, received, work in receipts:
                work.wait()
                expected = proof(rendezvous, f"gloo {peer} {rank} {tag}".encode())
                if not hmac.compare_digest(bytes(received.tolist()), expected):
                    raise GroupFailedError(f"what connected as rank {peer} is no member")
            for work in sends:
                work.wait()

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
