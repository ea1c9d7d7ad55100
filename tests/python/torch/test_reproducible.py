"""In sync mode the trained bits depend on neither shards, workers, read-ahead nor kills."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import noisy_script
import pytest

import tensorkeep as tk

SEED = 7
SCRIPT = noisy_script.__file__


@pytest.fixture(scope="module")
def expected() -> dict[str, Any]:
    """What one worker and one shard come to."""
    with tk.LocalCluster(1, "sync", seed=SEED) as cluster, tk.torch.Job(cluster.address) as job:
        result = noisy_script.train(job, read_ahead=False)
    assert result["accuracy"] > 0.9
    return result


def results(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in folder.glob("result-*")]


def test_read_ahead_changes_no_bit(expected: dict[str, Any]) -> None:
    with tk.LocalCluster(2, "sync", seed=SEED) as cluster, tk.torch.Job(cluster.address) as job:
        assert noisy_script.train(job, read_ahead=True) == expected


def test_launched_workers_and_a_kill_change_no_bit(
    expected: dict[str, Any], program: Path, tmp_path: Path
) -> None:
    flags = ["--ps=2", "--workers=2", f"--seed={SEED}", f"--job-dir={tmp_path / 'job'}", "--json"]
    command = [str(program), "train", *flags, "--", sys.executable, SCRIPT, str(tmp_path), "--die"]
    outcome = json.loads(subprocess.check_output(command, timeout=240))
    assert (tmp_path / "died").exists()
    assert outcome["state"] == "Succeeded"
    assert outcome["model_digest"] == expected["digest"]
    assert outcome["metrics"]["accuracy"] == pytest.approx(expected["accuracy"])
    assert results(tmp_path)
    assert all(result == expected for result in results(tmp_path))
    assert len(list(tmp_path.glob("once-*"))) == 1


def test_torchrun_changes_no_bit(expected: dict[str, Any], tmp_path: Path) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    flags = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    with tk.LocalCluster(2, "sync", seed=SEED) as cluster:
        environment = {**os.environ, "TENSORKEEP_ADDRESS": cluster.address}
        command = [*torchrun, *flags, SCRIPT, str(tmp_path)]
        subprocess.run(command, env=environment, check=True, timeout=240)
    assert results(tmp_path) == 2 * [{**expected, "by_rank": 3 * (1 + 2) / 2}]
    assert len(list(tmp_path.glob("once-*"))) == 1
