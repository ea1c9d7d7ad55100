"""Keeps a process for each of a job's ranks, however many workers the job has now."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from tensorkeep._errors import Error
from tensorkeep._stages import Stage
from tensorkeep._worker import Worker

HOSTED_RANK = "TENSORKEEP_HOSTED_RANK"
RELAUNCH = 75
"""The exit code at which a worker is started again."""
_PERIOD = 0.5
_MOST_RELAUNCHES = 10


def fail(message: str) -> None:
    print(f"tensorkeep: {message}", file=sys.stderr, flush=True)
    os._exit(1)


class _HostedRank:
    """A further run of the script, as another rank."""

    def __init__(self, rank: int, address: str, folder: Path) -> None:
        self._environment = {**os.environ, HOSTED_RANK: str(rank), "TENSORKEEP_ADDRESS": address}
        self._environment.pop("TENSORKEEP_WORKER_ID", None)
        self._rank, self._folder, self._launches = rank, folder, 0
        self._output: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (as long as the process)
        self._launch()

    def is_done(self) -> bool:
        """Relaunches the rank if it was killed, and ends this process if the rank has failed."""
        code = self._process.poll()
        if (
            code is not None
            and (code < 0 or code == RELAUNCH)
            and self._launches < _MOST_RELAUNCHES
        ):
            self._launch()
        elif code:
            self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 4096))
            said = self._output.read().decode(errors="replace")
            fail(f"rank {self._rank}, which this worker runs too, has ended with {code}:\n{said}")
        return code == 0

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _launch(self) -> None:
        self._launches += 1
        self._process = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            env=self._environment,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
        )


class Host:
    """With fewer workers than ranks, worker w of M also runs ranks w + M, w + 2M and so on.

    It also ends a rank that would wait for ever, as the others have gone another way.
    `awaited` gives the version or the unfinished stage that the rank is waiting for, if any.
    """

    def __init__(
        self, worker: Worker, rank: int, ranks: int, awaited: Callable[[], int | Stage | None]
    ) -> None:
        self._worker, self._rank, self._ranks, self._awaited = worker, rank, ranks, awaited
        self._parent = os.getppid() if HOSTED_RANK in os.environ else None
        self._folder = Path.cwd()
        self._hosted: dict[int, _HostedRank] = {}
        self._deserted: Stage | None = None
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tensorkeep-host", daemon=True)
        self._thread.start()

    def close(self, *, failed: bool) -> None:
        """Waits for the ranks that this worker runs, unless it has `failed`."""
        self._leaving.set()
        if not failed:
            self._thread.join()
        for hosted in list(self._hosted.values()):
            hosted.end()

    def _run(self) -> None:
        while True:
            if self._parent not in (None, os.getppid()):
                os._exit(1)
            # While the master is away, the rank's own calls decide how long to wait.
            with contextlib.suppress(Error):
                self._check()
            leaving = self._leaving.is_set()
            if sum(not hosted.is_done() for hosted in self._hosted.values()) == 0 and leaving:
                return
            if leaving:
                time.sleep(_PERIOD)
            else:
                self._leaving.wait(_PERIOD)

    def _check(self) -> None:
        awaited, stages = self._awaited(), self._worker.stages
        run = self._worker.run_state()
        gone_on = run.stages > stages or any(rank < self._ranks for rank in run.finished_ranks)
        in_step = isinstance(awaited, int) and gone_on and self._worker.client.version() < awaited
        # It takes two checks in a row, since rank 0 may have just finished the stage.
        deserted = awaited if isinstance(awaited, Stage) and 0 in run.finished_ranks else None
        in_stage, self._deserted = deserted is not None and deserted is self._deserted, deserted
        if in_step or in_stage or (self._leaving.is_set() and run.stages > self._worker.stages):
            fail(
                "one rank waits to train on, and another has left the loop. All must take the same "
                "steps: decide on what they share, such as a validation's result"
            )
        workers = run.workers or int(os.environ.get("WORLD_SIZE", "1"))
        hosts = self._parent is None and self._rank < workers
        wanted = range(self._rank + workers, self._ranks, workers) if hosts else range(0)
        for rank in self._hosted.keys() - wanted:
            self._hosted.pop(rank).end()
        for rank in set(wanted) - self._hosted.keys():
            self._hosted[rank] = _HostedRank(rank, self._worker.client.address, self._folder)
