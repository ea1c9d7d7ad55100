"""A master and its shards, as child processes."""

import atexit
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, Self

from tensorkeep._client import close_clients
from tensorkeep._errors import Error, InvalidArgumentError, UnavailableError

_PACKAGE = Path(__file__).parent
PROGRAM = _PACKAGE / "bin" / "tensorkeep"
_BAD_INPUT = 2  # The command's exit code.


class LocalCluster:
    """Runs `tensorkeep cluster` on loopback, until `close` or the end of this process.

    The arguments are the command's flags. Without a `job_dir` nothing is kept; on one that exists,
    the job goes on. `timeout` is the seconds that starting may take, and the last checkpoint too.
    If the cluster cannot start, the exception holds its message. It ends with this process even
    after a SIGKILL, and Ctrl-C at the terminal does not reach it.
    """

    def __init__(
        self,
        ps: int = 1,
        mode: Literal["sync", "async"] = "async",
        job_dir: str | os.PathLike[str] | None = None,
        *,
        standbys: int | None = None,
        seed: int | None = None,
        durability: Literal["none", "process", "disk"] | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float | None = None,
        keep_checkpoints: int | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        staleness_modulation: bool = False,
        memory_budget: int | str | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
        port: int | None = None,
        timeout: float = 600.0,
    ) -> None:
        flags = {
            "ps": ps,
            "mode": mode,
            "job-dir": None if job_dir is None else os.fspath(job_dir),
            "standbys": standbys,
            "seed": seed,
            "durability": durability,
            "checkpoint-every": checkpoint_every,
            "checkpoint-seconds": checkpoint_seconds,
            "keep-checkpoints": keep_checkpoints,
            "checkpoint-dir": None if checkpoint_dir is None else os.fspath(checkpoint_dir),
            "memory-budget": memory_budget,
            "spill-dir": None if spill_dir is None else os.fspath(spill_dir),
            "port": port,
        }
        words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        if job_dir is None:
            words.append("--temporary")
        if staleness_modulation:
            words.append("--staleness-modulation")
        self._owner = os.getpid()
        self._timeout = timeout
        self._address = ""
        self._closed = False
        self._launch(words)
        atexit.register(self.close)
        try:
            self._address = self._await_address()
        except BaseException:
            self._stop()
            raise

    @property
    def address(self) -> str:
        """The master's address, for `connect`."""
        return self._address

    @property
    def pid(self) -> int:
        """The master's process id."""
        return self._master.pid

    def close(self) -> None:
        """Closes this process's clients of the cluster, and ends it with a last checkpoint.

        Raises if the cluster had failed, or fails now. In a forked child it does nothing.
        """
        if self._closed or os.getpid() != self._owner:
            return
        close_clients(self._address)
        if failure := self._stop():
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LocalCluster(address={self._address!r})"

    def _launch(self, words: list[str]) -> None:
        # Each has a session of its own, so that Ctrl-C interrupts Python and not the cluster.
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _stop)
        self._master = subprocess.Popen(
            [PROGRAM, "cluster", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            start_new_session=True,
        )
        pids = [str(self._owner), str(self._master.pid)]
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", _PACKAGE / "_watchdog.py", *pids],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _await_address(self) -> str:
        assert self._master.stdout is not None
        output = select.poll()
        output.register(self._master.stdout, select.POLLIN)
        if not output.poll(self._timeout * 1000):
            raise UnavailableError(f"the cluster did not start in {self._timeout} s")
        if address := self._master.stdout.readline().decode().strip():
            return address
        self._master.wait(self._timeout)
        raise self._stop() or Error("the cluster ended before it served")

    def _stop(self) -> Error | None:
        """Ends both processes, and returns the master's failure, if any."""
        if self._closed:
            return None
        self._closed = True
        atexit.unregister(self.close)
        with self._messages, self._master, self._watchdog:
            try:
                self._master.terminate()
                self._master.wait(self._timeout)
            except subprocess.TimeoutExpired:
                return UnavailableError(f"the cluster did not end in {self._timeout} s")
            finally:
                self._watchdog.kill()
                self._master.kill()
            return self._failure()

    def _failure(self) -> Error | None:
        code = self._master.returncode
        if code == 0:
            return None
        self._messages.seek(0)
        said = self._messages.read().decode(errors="replace").strip()
        how = f"was ended by signal {-code}" if code < 0 else f"failed with exit code {code}"
        kind = InvalidArgumentError if code == _BAD_INPUT else Error
        return kind(f"`tensorkeep cluster` {how}:\n{said[-4000:]}")
