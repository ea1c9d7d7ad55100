import subprocess
import sys
from pathlib import Path

import group_script
import pytest
import torch

import tensorkeep as tk


@pytest.fixture(scope="module")
def on_shards() -> torch.Tensor:
    with tk.LocalCluster(mode="sync") as cluster, tk.torch.Job(cluster.address) as job:
        return group_script.train(job, None)


def run(program: Path, folder: Path, deaths: list[str], *flags: str):
    """Each worker's predictions, and what the master said."""
    for name in deaths:
        (folder / name).touch()
    command = [program, "train", "--ps", "2", "--job-dir", folder / "job", *flags]
    command += ["--", sys.executable, group_script.__file__, folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stderr
    assert not any((folder / name).exists() for name in deaths)
    return [torch.load(path) for path in folder.glob("*.pt")], done.stderr


def test_a_group_of_one_trains_as_the_shards_do(job, on_shards):
    torch.testing.assert_close(group_script.train(job, "gloo"), on_shards, atol=1e-5, rtol=0)
    assert job.step == 26


def test_no_death_loses_or_repeats_half_of_a_step(program, tmp_path, on_shards):
    deaths = ["pushed-3-1", "summed-7", "committed-17"]
    results, said = run(program, tmp_path, deaths, "--workers", "2", "--checkpoint-every", "8")
    assert "rolled back" not in said
    assert len(results) == 2
    assert torch.equal(*results)
    torch.testing.assert_close(results[0], on_shards, atol=1e-5, rtol=0)


def test_losing_all_workers_rolls_back_to_the_dense_state_in_a_checkpoint(
    program, tmp_path, on_shards
):
    results, said = run(
        program, tmp_path, ["pushed-11-0"], "--workers", "1", "--checkpoint-every", "4"
    )
    assert "rolled back to version 8" in said or "rolled back to version 4" in said
    torch.testing.assert_close(results[0], on_shards, atol=1e-5, rtol=0)


def test_what_all_reduce_cannot_do_is_refused(job, async_job):
    model = torch.nn.Linear(2, 2)
    with pytest.raises(tk.InvalidArgumentError, match="sync mode"):
        async_job.optimizer(model, dense=tk.SGD(), all_reduce="gloo")
    with pytest.raises(tk.InvalidArgumentError, match="gloo"):
        job.optimizer(model, dense=tk.SGD(), all_reduce="glue")
    optimizer = job.optimizer(model, dense=tk.SGD(), all_reduce="gloo")
    with pytest.raises(tk.StateError, match=r"inside job\.batches"):
        optimizer.step()
