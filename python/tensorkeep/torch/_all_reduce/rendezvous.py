"""The rendezvous: a key-value server through which an all-reduce group's members meet.

Anyone who can reach torch's TCPStore may read and write it. This server has a secret, which is part
of its address, so it is known to those whom the master has let in. Both ends of a connection prove
that they have it, and neither sends it. Then a request is a line of JSON, and so is its reply.
"""

from __future__ import annotations

import contextlib
import hmac
import json
import secrets
import socket
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import Store

_NONCE_BYTES = 16


def proof(address: str, claim: bytes) -> bytes:
    """A value that only a holder of the server's whole address, secret included, can compute."""
    return hmac.digest(address.partition("@")[0].encode(), claim, "sha256")


def _receive(connection: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        if not (more := connection.recv(size - len(received))):
            raise ConnectionError("the other end has hung up")
        received += more
    return received


def _authenticate(connection: socket.socket, address: str, own: bytes, other: bytes) -> None:
    """`own` and `other` name the two ends, so that no proof can be sent back as the other's."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    connection.sendall(nonce)
    others_nonce = _receive(connection, _NONCE_BYTES)
    connection.sendall(proof(address, own + nonce + others_nonce))
    expected = proof(address, other + others_nonce + nonce)
    if not hmac.compare_digest(_receive(connection, len(expected)), expected):
        raise ConnectionError("the other end lacks the group's secret")


def _text(value: str | bytes) -> str:
    """Any bytes, as JSON can carry them."""
    return (value.encode() if isinstance(value, str) else value).decode("latin-1")


class RendezvousServer:
    """Listens from the start, and answers from `serve` on. `address` is "SECRET@IP:PORT"."""

    def __init__(self, ip: str, timeout: timedelta) -> None:
        family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        self._listener = socket.create_server((ip, 0), family=family, backlog=socket.SOMAXCONN)
        self.address = "{}@{}:{}".format(secrets.token_hex(16), *self._listener.getsockname())
        self._timeout = timeout
        self._changed = threading.Condition()  # Guards all members that change.
        self._values: dict[str, str] = {}
        self._sockets = {self._listener}
        self._closed = False

    def serve(self) -> None:
        threading.Thread(target=self._accept, name="tensorkeep-rendezvous", daemon=True).start()

    def close(self) -> None:
        """Ends every member's wait."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for each in self._sockets:
                with contextlib.suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # Closed, or out of descriptors for now.
                with self._changed:
                    self._changed.wait_for(lambda: self._closed, timeout=0.05)
            else:
                threading.Thread(target=self._talk, args=[connection], daemon=True).start()

    def _talk(self, connection: socket.socket) -> None:
        with self._changed:
            self._sockets.add(connection)
        with contextlib.suppress(OSError, ValueError), connection, connection.makefile() as lines:
            connection.settimeout(self._timeout.total_seconds())
            _authenticate(connection, self.address, b"store", b"member")
            connection.settimeout(None)
            while not self._closed and (line := lines.readline()):
                with self._changed:
                    reply = self._answer(json.loads(line))
                connection.sendall(json.dumps(reply).encode() + b"\n")
        with self._changed:
            self._sockets.remove(connection)

    def _answer(self, request: list[Any]) -> Any:
        values = self._values
        match request:
            case ["read", keys, seconds]:
                self._changed.wait_for(lambda: self._closed or values.keys() >= {*keys}, seconds)
                return [values.get(key) for key in keys]
            case ["count"]:
                return len(values)
            case ["delete", key]:
                return values.pop(key, None) is not None
            case ["set", key, value]:
                values[key] = value
            case ["add", key, amount]:
                values[key] = str(int(values.get(key, 0)) + amount)
            case ["compare_set", key, expected, value]:
                if values.get(key, "") != expected:
                    return values.get(key, expected)
                values[key] = value
            case _:
                raise ValueError(f"no such request: {request}")
        self._changed.notify_all()
        return values[key]


class RendezvousClient(Store):
    """A member's connection to the rendezvous. It fails with RuntimeError, as torch's stores do.

    A process group does not keep it alive. Thread-safe.
    """

    def __init__(self, address: str, timeout: timedelta) -> None:
        super().__init__()
        self.set_timeout(timeout)  # For C++, which reads its own copy.
        self._timeout = timeout
        self._turn = threading.Lock()
        host, _, port = address.partition("@")[2].rpartition(":")
        try:
            with contextlib.ExitStack() as unless_proven:
                self._socket = socket.create_connection((host, int(port)), timeout.total_seconds())
                unless_proven.enter_context(self._socket)
                _authenticate(self._socket, address, b"member", b"store")
                unless_proven.pop_all()
        except OSError as error:
            raise RuntimeError(f"cannot join the rendezvous at {host}:{port}: {error}") from None
        self._replies = self._socket.makefile()

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def clone(self) -> Store:
        return self

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, _text(value))

    def get(self, key: str) -> bytes:
        return self._await([key], self._timeout)[0].encode("latin-1")

    def add(self, key: str, value: int) -> int:
        return int(self._ask("add", key, value))

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        value: str = self._ask("compare_set", key, _text(expected), _text(desired))
        return value.encode("latin-1")

    def check(self, keys: Sequence[str]) -> bool:
        return None not in self._ask("read", keys, 0)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        self._await(keys, timeout or self._timeout)

    def delete_key(self, key: str) -> bool:
        return bool(self._ask("delete", key))

    def num_keys(self) -> int:
        return int(self._ask("count"))

    # C++ looks the methods up by these names.
    deleteKey, getNumKeys = delete_key, num_keys

    def _await(self, keys: Sequence[str], timeout: timedelta) -> list[str]:
        values: list[str] = self._ask("read", keys, timeout.total_seconds(), wait=timeout)
        if None in values:
            raise RuntimeError(f"a member has not set one of {keys} in {timeout}")
        return values

    def _ask(self, *request: Any, wait: timedelta = timedelta()) -> Any:
        with self._turn:
            try:
                self._socket.settimeout((self._timeout + wait).total_seconds())
                self._socket.sendall(json.dumps(request).encode() + b"\n")
                return json.loads(self._replies.readline())
            except (OSError, ValueError) as error:
                raise RuntimeError(f"the group's rendezvous has gone: {error}") from None
