"""What this machine is, and when the contenders have left it idle."""

import contextlib
import os
import platform
import re
import subprocess
import time
from pathlib import Path

from .driver import Json
from .paths import ROOT

_WINDOW_SECONDS = 0.05
_LONGEST_WAIT_SECONDS = 30


def describe() -> Json:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(memory / 2**30, 1),
        "kernel": platform.release(),
        "huge_pages": huge_pages.read_text().strip() if huge_pages.exists() else "unknown",
    }


def commit() -> str:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, text=True).strip()
    return "unknown"


def _descendants_ticks() -> int:
    children: dict[int, list[tuple[int, int]]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # The process has just ended.
            fields = stat.read_text().rpartition(")")[2].split()
            ticks = int(fields[11]) + int(fields[12])
            children.setdefault(int(fields[1]), []).append((int(stat.parent.name), ticks))
    total, pending = 0, [os.getpid()]
    while pending:
        for pid, ticks in children.get(pending.pop(), []):
            total += ticks
            pending.append(pid)
    return total


def await_idle() -> None:
    """Waits out background work, such as a checkpoint, that would slow the next contender."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    before = _descendants_ticks()
    while time.monotonic() < deadline:
        time.sleep(_WINDOW_SECONDS)
        after = _descendants_ticks()
        if after - before <= 1:
            return
        before = after
