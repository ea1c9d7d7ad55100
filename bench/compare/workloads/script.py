"""A user's whole PyTorch script, bench/click_model.py, on Tensorkeep and without it."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from ..arena import Arena, Timing
from ..paths import PROGRAMS, PYTHON_PACKAGE, ROOT, python_of
from ..scale import Scale
from ..section import Section, medians, ratio

CONTENDERS = ("fbgemm", "torch", "tensorkeep")
_BATCH = 1024
_MOST_ROUNDS = 3  # A turn starts a whole job.
_LOSS_TOLERANCE = 0.03  # The models start from different random weights.


@dataclass(frozen=True)
class _Run:
    label: str
    contender: str
    tables: str
    workers: int = 1
    batch: int = _BATCH
    delay_ms: int | None = None  # Of a link between the workers and the servers.


def run(arena: Arena, scale: Scale) -> Section:
    runs = {
        "fbgemm": _Run("TorchRec's fused tables, one process", "fbgemm", "fbgemm"),
        "torch": _Run("nn.Embedding, one process", "torch", "torch"),
        "tensorkeep": _Run("Tensorkeep's modules", "tensorkeep", "modules"),
        "tensorkeep-prepare": _Run("tk.torch.prepare", "tensorkeep", "prepare"),
        "tensorkeep-two": _Run("Tensorkeep's modules, 2 workers", "tensorkeep", "modules", 2),
    }
    timings = _compete(arena, runs, 3 * scale.steps)
    rates = {key: _BATCH * timing.steps_per_second() for key, timing in timings.items()}
    section = Section(f"A PyTorch script with 26 tables, in sync mode at {_BATCH:,} records a step")
    for key, timing in timings.items():
        figures = {
            "Records/s": rates[key],
            "÷ fused tables": ratio(rates[key], rates.get("fbgemm")),
            "Median ms": timing.median(),
            "Last loss": timing.turns[0]["loss"],
        }
        section.add(key, runs[key].label, timing, figures)
    for bound, what, top, bottom in (
        (1.5, "on Tensorkeep's modules ÷ on fused tables", "tensorkeep", "fbgemm"),
        (1.5, "through prepare ÷ on fused tables", "tensorkeep-prepare", "fbgemm"),
        (1.15, "with 2 workers ÷ with 1", "tensorkeep-two", "tensorkeep"),
    ):
        section.at_least(bound, f"Script's speed {what}", ratio(rates.get(top), rates.get(bottom)))
    return section


def delay(arena: Arena, scale: Scale) -> Section:
    # The batch is small, so that computing hides little of the wait.
    runs = {
        f"{tables}-{ms}": _Run(f"{name}, {ms} ms each way", "tensorkeep", tables, 1, 16, ms)
        for tables, name in (("modules", "Tensorkeep's modules"), ("prepare", "tk.torch.prepare"))
        for ms in (0, 1, 10)
    }
    timings = _compete(arena, runs, scale.steps)
    ms = medians(timings)
    section = Section("That script at 16 records a step, with its worker across a slow link")
    for key, timing in timings.items():
        one = runs[key]
        undelayed = ms.get(f"{one.tables}-0")
        trips = (ms[key] - undelayed) / (2 * one.delay_ms) if one.delay_ms and undelayed else None
        section.add(key, one.label, timing, {"Median ms": ms[key], "Round trips waited": trips})
    return section


def _compete(arena: Arena, runs: dict[str, _Run], steps: int) -> dict[str, Timing]:
    timings = {key: Timing() for key, one in runs.items() if one.contender in arena.contenders}
    for _ in range(min(arena.rounds, _MOST_ROUNDS)):
        for key in list(timings):
            try:
                timings[key].turns.append(_take_turn(runs[key], steps, arena.scratch))
            except subprocess.CalledProcessError as error:
                arena.failures[key] = f"it ended with code {error.returncode}: {error.stderr}"
                del timings[key]
    losses = {key: timing.turns[0]["loss"] for key, timing in timings.items()}
    for key, loss in losses.items():
        if abs(loss - losses.get("torch", loss)) > _LOSS_TOLERANCE:
            arena.failures[key] = f"its last loss is {loss}, and nn.Embedding's {losses['torch']}"
            del timings[key]
    return timings


def _take_turn(one: _Run, steps: int, scratch: Path) -> dict[str, object]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        result = Path(folder) / "result"
        python = python_of("fbgemm" if one.contender == "fbgemm" else None)
        command: list[str | Path] = [python, ROOT / "bench/click_model.py", one.tables, result]
        command += [f"--batch={one.batch}", f"--steps={steps}", f"--workers={one.workers}"]
        if one.contender == "tensorkeep":
            flags = ["--ps=1", f"--workers={one.workers}", f"--job-dir={folder}/job"]
            command = [PROGRAMS / "tensorkeep", "train", *flags, "--", *command]
        if one.delay_ms is not None:
            link = [sys.executable, str(ROOT / "bench/delayed_link.py"), str(one.delay_ms)]
            command = ["unshare", "--map-root-user", "--net", *link, *command]
        environment = os.environ | {"PYTHONPATH": str(PYTHON_PACKAGE)}
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        reports = [json.loads(line) for line in result.read_text().splitlines()]
    # A step has as many batches as there are workers, whichever of them takes each.
    ends = sorted(end for report in reports for end in report["ends"])[:: one.workers]
    ms = [1000 * (after - before) for before, after in pairwise(ends[steps // 10 :])]
    return {"ms": ms, "wall_ms": sum(ms), "loss": sum(r["loss"] for r in reports) / len(reports)}
