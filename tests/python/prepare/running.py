"""Runs a script in a folder of its own: by itself, under torchrun, or as a job's workers."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from tensorkeep._cluster import PROGRAM

SCRIPTS = Path(__file__).parent / "scripts"


@dataclass
class Run:
    folder: Path
    process: subprocess.CompletedProcess

    @property
    def said(self):
        return self.process.stdout + self.process.stderr

    @property
    def result(self):
        return json.loads(self.process.stdout)

    @property
    def weights(self):
        return torch.load(self.folder / "model.pt")


def environment_with(**variables):
    path = ":".join(str(Path(p).resolve()) for p in os.environ.get("PYTHONPATH", "").split(":"))
    return {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": path, **variables}


def run(folder, command, *, succeeds=True, **variables):
    folder.mkdir(exist_ok=True)
    process = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment_with(**variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (process.returncode == 0) == succeeds, process.stdout + process.stderr
    return Run(folder, process)


def job_command(script, flags, verb="train"):
    return [PROGRAM, verb, "--job-dir=job", "--json", *flags.split(), "--", sys.executable, script]


def launch(folder, script, flags, verb="train", **options):
    return run(folder, job_command(script, flags, verb), WAY="tensorkeep", **options)


def run_alone(folder, script, way="tensorkeep", **options):
    return run(folder, [sys.executable, script], WAY=way, **options)


def run_two_ranks(folder, script):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return run(
        folder, [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", script], WAY="ddp"
    )
