"""Trains the built-in DeepFM on a table of ten times the shard's budget, and all in memory.

python3 bench/spill_training.py [--budget-mib N] [--rounds N] [--steps N]

A first job creates every row. In each turn a copy of it goes on with the same Zipf records, and is
timed over the second half of its steps, when the cache is warm. The digests must agree.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from statistics import median

BUILD = Path(__file__).resolve().parent.parent / "build"
COLUMNS = 26
DIM = 32
STEP = 1024
EXPONENT = 1.05
ROW_BYTES = 2 * 4 * (DIM + 1)  # With the linear weight, and Adagrad's state.


def write_records(path: Path, records: Iterable[list[int]]) -> None:
    with path.open("w") as file:
        print("label", *(f"c{column}" for column in range(COLUMNS)), sep=",", file=file)
        for ids in records:
            print(ids[0] % 2, *(f"v{value}" for value in ids), sep=",", file=file)


def zipf_ids(draw: random.Random, values: int) -> list[int]:
    mass = 1 - (values + 1) ** (1 - EXPONENT)
    return [int((1 - draw.random() * mass) ** (1 / (1 - EXPONENT))) - 1 for _ in range(COLUMNS)]


def unavoidable_misses(draw: random.Random, values: int) -> float:
    """The rows of a step, in both tables, that the likeliest tenth does not have."""
    steps = 20
    missed = 0
    for _ in range(steps):
        ids = {pair for _ in range(STEP) for pair in enumerate(zipf_ids(draw, values))}
        missed += 2 * sum(value >= values // 10 for _column, value in ids)
    return missed / steps


def train(job: Path, data: Path, *flags: str) -> str:
    command = [str(BUILD / "release/bin/tensorkeep"), "train", f"--job-dir={job}", f"--data={data}"]
    done = subprocess.run([*command, "--json", *flags], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"tensorkeep train failed:\n{done.stderr}")
    return str(json.loads(done.stdout)["model_digest"])


def warm_step_ms(job: Path, steps: int) -> float:
    entries = map(json.loads, (job / "metrics.jsonl").read_text().splitlines())
    trained = [entry for entry in entries if entry["kind"] == "train"]
    first, *_, last = (e for e in trained if e["version"] >= trained[-1]["version"] - steps // 2)
    elapsed = datetime.fromisoformat(last["time"]) - datetime.fromisoformat(first["time"])
    return float(1000 * elapsed.total_seconds() / (last["version"] - first["version"]))


def measure(folder: Path, budget_mib: int, rounds: int, steps: int) -> dict[str, float]:
    values = 10 * (budget_mib << 20) // ROW_BYTES // COLUMNS
    draw = random.Random(1)
    write_records(folder / "all.csv", ([value] * COLUMNS for value in range(values)))
    write_records(folder / "zipf.csv", (zipf_ids(draw, values) for _ in range(steps * STEP)))
    model = ["--model=deepfm", f"--dim={DIM}", f"--batch-size={STEP}", "--batches-per-step=1"]
    common = ["--epochs=1", "--ps=1", "--workers=2", "--durability=none"]
    train(folder / "whole", folder / "all.csv", *model, *common)

    spilling = [f"--spill-dir={folder / 'spill'}", f"--memory-budget={budget_mib}MiB"]
    contenders = {"memory_ms": [], "spilling_ms": spilling}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    digests = set()
    for _ in range(rounds):
        for name, flags in contenders.items():
            job = shutil.copytree(folder / "whole", folder / "turn")
            subprocess.run(["sync"], check=True)
            digests.add(train(job, folder / "zipf.csv", "--continue", *common, *flags))
            times[name].append(warm_step_ms(job, steps))
            print(f"{name} {times[name][-1]:.2f}", file=sys.stderr)
            shutil.rmtree(job)
    if len(digests) != 1:
        sys.exit("the models differ")
    figures = {name: median(turns) for name, turns in times.items()}
    ratio = figures["spilling_ms"] / figures["memory_ms"]
    return {**figures, "ratio": ratio, "unavoidable_misses": unavoidable_misses(draw, values)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--budget-mib", type=int, default=384)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=800)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        figures = measure(Path(folder), flags.budget_mib, flags.rounds, flags.steps)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
