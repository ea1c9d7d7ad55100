"""A `tensorkeep train` in the background, seen as its user sees it."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorkeep as tk

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "examples"

_TIMEOUT = 300


class LaunchedJob:
    def __init__(
        self, program: Path, folder: Path, flags: Sequence[str], workers: Sequence[str | Path]
    ) -> None:
        self.folder = folder
        self._program = program
        self._killed: set[str] = set()
        # A worker that `gather` holds must not be taken for a frozen one.
        common = ["--job-dir=job", "--json", f"--heartbeat-timeout={_TIMEOUT}"]
        command = [program, "train", *common, *flags, "--", *workers]
        path = f"{EXAMPLES}:{Path(tk.__file__).parents[1]}:{ROOT / 'tests/python/startup'}"
        variables = {**os.environ, "PYTHONPATH": path}
        self._process = subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE)

    def ask(self, *words: str) -> Any:
        command = [self._program, *words, "--job-dir=job", "--json"]
        return json.loads(subprocess.check_output(command, cwd=self.folder, timeout=_TIMEOUT))

    def pids(self) -> dict[str, int]:
        """Of the live nodes, by name."""
        return {node["name"]: node["pid"] for node in self.ask("status")["nodes"] if node["pid"]}

    def kill(self, *names: str) -> None:
        pids = self.pids()
        for name in names:
            os.kill(pids[name], signal.SIGKILL)
        self._killed.update(names)

    def logs(self) -> dict[str, str]:
        """What each worker has printed, by name."""
        return {path.stem: path.read_text() for path in self.folder.glob("job/logs/worker-*.log")}

    def version(self) -> int:
        """From the shards, since the status lags behind."""
        with tk.connect(self.ask("status")["address"], timeout=_TIMEOUT) as client:
            return client.version()

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIMEOUT
        while not condition():
            assert self._process.poll() is None, f"the job ended first: {self.logs()}"
            assert time.monotonic() < deadline, f"the job is stuck: {self.logs()}"
            time.sleep(0.02)

    def gather(self, workers: int, text: str) -> None:
        """Holds each worker that has printed `text` until that many have.

        Otherwise one could finish a short job while the others still import torch.
        """
        held: dict[str, int] = {}

        def all_are_held() -> bool:
            ready = {name for name, log in self.logs().items() if text in log}
            if new := ready - held.keys() - self._killed:
                pids = self.pids()
                for name in new & pids.keys():
                    os.kill(pids[name], signal.SIGSTOP)
                    held[name] = pids[name]
            return len(held) == workers

        self.wait_until(all_are_held)
        for pid in held.values():
            os.kill(pid, signal.SIGCONT)

    def result(self) -> dict[str, Any]:
        """Waits for the job, which has to succeed."""
        output, _ = self._process.communicate(timeout=_TIMEOUT)
        result: dict[str, Any] = json.loads(output)
        assert result["state"] == "Succeeded", (result, self.logs())
        return result

    def close(self) -> None:
        """The nodes die with their master."""
        with self._process:
            self._process.kill()
