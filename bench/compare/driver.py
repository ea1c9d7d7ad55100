"""A running contender, which answers a line of JSON with a line of JSON."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any

from .contenders import Contender

Json = dict[str, Any]

_REPLY_SECONDS = 400
_EXIT_SECONDS = 20


class DriverError(Exception):
    """A contender has ended, or was killed for not answering."""


class Driver:
    def __init__(self, contender: Contender, scratch: Path) -> None:
        self._folder = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        self._spins = contender.spins
        self._errors = Path(self._folder.name) / "errors"
        environment = os.environ | contender.environment | {"TMPDIR": self._folder.name}
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                contender.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )

    def ask(self, verb: str, **fields: object) -> Json:
        assert self._process.stdin is not None
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # receive() then says why.
            self._process.stdin.write(json.dumps({"verb": verb, **fields}).encode() + b"\n")
            self._process.stdin.flush()
        return self.receive()

    def receive(self) -> Json:
        assert self._process.stdout is not None
        watchdog = threading.Timer(_REPLY_SECONDS, self._signal, [signal.SIGKILL])
        watchdog.start()
        try:
            for line in self._process.stdout:
                if line.startswith(b"{"):  # Some libraries print as they are imported.
                    reply: Json = json.loads(line)
                    if self._spins:
                        self._signal(signal.SIGSTOP)
                    return reply
            self._process.wait()
        finally:
            watchdog.cancel()
        said = self._errors.read_text(errors="replace").strip()[-1500:]
        raise DriverError(f"it ended with code {self._process.returncode}: {said}")

    def stop(self) -> None:
        """Ends the contender and its servers, and removes their files."""
        self._signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired, ValueError):
            self._process.communicate(timeout=_EXIT_SECONDS)  # This closes its input.
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._folder.cleanup()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
