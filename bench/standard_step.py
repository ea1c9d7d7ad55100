"""Times the standard step from Python, in turns with the C++ client on the same cluster.

PYTHONPATH=build/release/python build/python-venv/bin/python bench/standard_step.py
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import numpy.typing as npt

import tensorkeep as tk

BATCH = 32_768
DIM = 16
GRADIENT = 0.1
LR = 0.01

Ids = npt.NDArray[np.int64]


def fill(client: tk.Client, table: tk.EmbeddingTable, ids: Ids) -> None:
    for first in range(0, len(ids), BATCH):
        some = ids[first : first + BATCH]
        client.push(assign={table: (some, np.zeros((len(some), DIM), np.float32))})


def python_step_ms(client: tk.Client, table: tk.EmbeddingTable, batches: Ids) -> float:
    gradients = np.full((BATCH, DIM), GRADIENT, np.float32)
    times = []
    for ids in batches:
        start = time.perf_counter()
        table.pull(ids)
        client.push({table: (ids, gradients)})
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


def cpp_step_ms(program: subprocess.Popen[str], batches: Ids) -> float:
    assert program.stdin is not None and program.stdout is not None
    with tempfile.NamedTemporaryFile() as file:
        batches.tofile(file.name)
        print(file.name, file=program.stdin, flush=True)
        return float(program.stdout.readline() or sys.exit("the C++ client failed"))


class Replay:
    """Follows a few rows through both clients' steps, in plain arithmetic."""

    def __init__(self, ids: Ids) -> None:
        self._ids = ids
        self._weights = np.zeros(len(ids))
        self._squares = np.zeros(len(ids))

    def step(self, batches: Ids) -> None:
        for batch in batches:
            sums = GRADIENT * (batch == self._ids[:, None]).sum(axis=1)
            self._squares += sums**2
            self._weights -= LR * sums / (np.sqrt(self._squares) + 1e-10)

    def check(self, table: tk.EmbeddingTable) -> None:
        np.testing.assert_allclose(table.pull(self._ids)[:, 0], self._weights, rtol=1e-4)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="the table's size")
    parser.add_argument("--rounds", type=int, default=15, help="how often the clients take turns")
    parser.add_argument("--steps", type=int, default=100, help="steps in a turn")
    parser.add_argument("--ps", type=int, default=1, help="how many shards")
    parser.add_argument("--durability", default="none", choices=["none", "process", "disk"])
    built = Path(__file__).resolve().parent.parent / "build/release/bin/step_client"
    parser.add_argument("--step-client", type=Path, default=built, help="the C++ side")
    flags = parser.parse_args()
    if min(flags.rows, flags.rounds, flags.steps) < 1:
        parser.error("--rows, --rounds and --steps must be at least 1")
    return flags


def main() -> None:
    flags = parse_flags()
    random = np.random.default_rng(1)
    ids = random.integers(-(2**63), 2**63, flags.rows, np.int64)
    replay = Replay(ids[:16])

    def draw() -> Ids:
        batches: Ids = random.choice(ids, (flags.steps, BATCH))
        replay.step(batches)
        return batches

    cpp, python = [], []
    with tk.LocalCluster(flags.ps, "async", durability=flags.durability) as cluster:
        client = tk.connect(cluster.address)
        table = client.embedding_table("standard", DIM, tk.Adagrad(lr=LR))
        fill(client, table, ids)
        command = [flags.step_client, cluster.address]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as program:
            for _ in range(flags.rounds):
                cpp.append(cpp_step_ms(program, draw()))
                python.append(python_step_ms(client, table, draw()))
                print(f"C++ {cpp[-1]:.2f} ms, Python {python[-1]:.2f} ms", file=sys.stderr)
        replay.check(table)
    figures = {"cpp_ms": median(cpp), "python_ms": median(python)}
    figures["ratio"] = figures["python_ms"] / figures["cpp_ms"]
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
