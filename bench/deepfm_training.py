"""Trains DeepFM on Criteo-shaped records, in turns with `tensorkeep train` and with PyTorch.

build/python-venv/bin/python bench/deepfm_training.py [--quick] [-- MORE FLAGS FOR TRAIN...]

Both make one pass at 1,024 records a step, and are timed from the end of step 10 to the last.
Tensorkeep's time includes reading, parsing and hashing the text, creating rows, the network and the
update log. Its scan of the files, start, last checkpoint and evaluation count only in
tensorkeep_command_records_per_s. PyTorch's is the forward pass, the backward pass and the
optimizers alone: its batches are already tensors of row numbers, and its table is already whole.
"""

import argparse
import base64
import hashlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any

import deepfm_data
import deepfm_torch
import torch

BUILD = Path(__file__).resolve().parent.parent / "build"
STEP = 1024
UNTIMED_STEPS = 10  # Where metrics.jsonl has its first entry.
TRIAL_STEPS = 40
EVALUATION_RECORDS = 50 * STEP
# The two differ in their first weights and in the order of the records.
AUC_MARGIN = 0.005


@dataclass(frozen=True)
class Result:
    records_per_s: float
    auc: float


@dataclass(frozen=True)
class TensorkeepResult(Result):
    command_records_per_s: float
    encoding: dict[str, Any]


def cached_file(records: deepfm_data.Records) -> Path:
    digest = hashlib.sha1(records.labels.tobytes() + Path(deepfm_data.__file__).read_bytes())
    path = BUILD / "bench-data" / f"criteo-{digest.hexdigest()[:12]}.tsv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        deepfm_data.save(records, path)
    return path


def train_flags(flags: argparse.Namespace) -> list[str]:
    words = ["--model", "deepfm", "--dim", flags.dim, "--hidden", *flags.hidden, "--epochs", 1]
    words += ["--batch-size", STEP // flags.batches_per_step]
    words += ["--batches-per-step", flags.batches_per_step, "--workers", flags.workers]
    return [str(word) for word in (*words, *flags.more)]


def run_tensorkeep(flags: argparse.Namespace, files: list[Path], seed: int) -> TensorkeepResult:
    with tempfile.TemporaryDirectory(dir=BUILD) as job_dir:
        command = [flags.tensorkeep, "train", "--data", files[0], "--eval-data", files[1]]
        command += ["--job-dir", job_dir, "--seed", str(seed), "--json", *train_flags(flags)]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode != 0:
            sys.exit(f"tensorkeep train failed:\n{done.stderr}")
        entries = map(json.loads, Path(job_dir, "metrics.jsonl").read_text().splitlines())
        first, *_, last = (entry for entry in entries if entry["kind"] == "train")
        manifest = json.loads(max(Path(job_dir).glob("checkpoints/*/manifest")).read_text())
    outcome = json.loads(done.stdout)
    elapsed = datetime.fromisoformat(last["time"]) - datetime.fromisoformat(first["time"])
    return TensorkeepResult(
        records_per_s=(last["records"] - first["records"]) / elapsed.total_seconds(),
        auc=outcome["metrics"]["auc"],
        command_records_per_s=outcome["records"] / seconds,
        encoding=json.loads(
            json.loads(base64.b64decode(manifest["checkpoint"]["job"]))["encoding"]
        ),
    )


class Peer:
    """PyTorch, on as many threads as it is faster with."""

    def __init__(self, flags: argparse.Namespace, features: deepfm_torch.Features) -> None:
        self._shape = (
            int(features.rows.max()) + 1,
            features.rows.shape[1],
            flags.dim,
            flags.hidden,
        )
        self._batches = [features[at : at + STEP] for at in range(0, flags.steps * STEP, STEP)]
        self._held_out = features[flags.steps * STEP :]
        self.threads = max((1, 2, 1, 2), key=self._trial)

    def _trial(self, threads: int) -> float:
        trainer = deepfm_torch.Trainer(deepfm_torch.DeepFM(*self._shape), threads)
        return trainer.records_per_s(self._batches[:TRIAL_STEPS], UNTIMED_STEPS)

    def run(self, seed: int) -> Result:
        torch.manual_seed(seed)
        model = deepfm_torch.DeepFM(*self._shape)
        speed = deepfm_torch.Trainer(model, self.threads).records_per_s(
            self._batches, UNTIMED_STEPS
        )
        return Result(speed, deepfm_torch.auc(model, self._held_out))


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="3 rounds of 150 steps")
    parser.add_argument("--rounds", type=int, help="how often the two take turns [5]")
    parser.add_argument("--steps", type=int, help="steps in a turn [300]")
    parser.add_argument("--dim", type=int, default=8)
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 32])
    # With one minibatch a step, one worker parses while the other trains.
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batches-per-step", type=int, default=1, choices=[1, 2, 4, 8])
    parser.add_argument("--tensorkeep", type=Path, default=BUILD / "release/bin/tensorkeep")
    parser.add_argument("more", nargs="*", help="after --: such as --transfer bfloat16")
    flags = parser.parse_args()
    if flags.rounds is None:
        flags.rounds = 3 if flags.quick else 5
    if flags.steps is None:
        flags.steps = 150 if flags.quick else 300
    if flags.rounds < 1 or flags.steps < TRIAL_STEPS:
        parser.error(f"--rounds must be at least 1, and --steps at least {TRIAL_STEPS}")
    if not flags.tensorkeep.is_file():
        parser.error(f"there is no {flags.tensorkeep}: run scripts/build.sh")
    return flags


def main() -> None:
    flags = parse_flags()
    deepfm_torch.keep_large_allocations()
    count = flags.steps * STEP
    records = deepfm_data.generate(count + EVALUATION_RECORDS, seed=1)
    files = [cached_file(records[:count]), cached_file(records[count:])]

    ours: list[TensorkeepResult] = []
    theirs: list[Result] = []
    peer = None
    for seed in range(flags.rounds):
        ours.append(run_tensorkeep(flags, files, seed))
        peer = peer or Peer(flags, deepfm_torch.encode(records, ours[0].encoding))
        theirs.append(peer.run(seed))
        for name, result in (("Tensorkeep", ours[-1]), ("PyTorch", theirs[-1])):
            print(
                f"{name:10} {result.records_per_s:9,.0f} records/s, AUC {result.auc:.4f}",
                file=sys.stderr,
            )

    assert peer is not None
    speeds = [median(result.records_per_s for result in side) for side in (ours, theirs)]
    aucs = [median(result.auc for result in side) for side in (ours, theirs)]
    figures = {
        "tensorkeep_records_per_s": round(speeds[0]),
        "pytorch_records_per_s": round(speeds[1]),
        "ratio": round(speeds[0] / speeds[1], 2),
        "tensorkeep_auc": round(aucs[0], 5),
        "pytorch_auc": round(aucs[1], 5),
        "tensorkeep_command_records_per_s": round(median(r.command_records_per_s for r in ours)),
        "tensorkeep_flags": " ".join(train_flags(flags)),
        "pytorch_threads": peer.threads,
        "records": count,
    }
    print(json.dumps(figures))
    if abs(aucs[0] - aucs[1]) > AUC_MARGIN:
        sys.exit(f"the AUCs differ by more than {AUC_MARGIN}")


if __name__ == "__main__":
    main()
