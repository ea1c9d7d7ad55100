"""DeepFM on the Adult files: undisturbed, with nodes killed, and under all-reduce."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import deepfm
import numpy as np
import pytest
import torch
from launched_job import LaunchedJob

TRAIN_RECORDS, TEST_RECORDS = 32_561, 16_281
EPOCHS, STEPS = 3, 96
READY = f"training to step {STEPS}"

Start = Callable[..., LaunchedJob]


class Finished(NamedTuple):
    job: LaunchedJob
    result: dict[str, Any]


@pytest.fixture(scope="module")
def start(launch: Start, real_data: Path) -> Start:
    files = real_data / "adult.data", real_data / "adult.test"
    script = Path(__file__).with_name("staged_deepfm.py")
    return lambda flags, *options: launch(flags, script, *files, "--output=out", *options)


@pytest.fixture(scope="module")
def undisturbed(start: Start) -> Finished:
    job = start("--ps=1 --workers=1")
    return Finished(job, job.result())


def hashes(job: LaunchedJob, worker: str) -> dict[int, str]:
    """The dense state that the worker had at each step where it printed it."""
    found = re.findall(r"^step (\d+): dense state (\w+)\n", job.logs().get(worker, ""), re.M)
    return {int(step): value for step, value in found}


def wait_until_both_train(job: LaunchedJob) -> None:
    """Until the first two workers have shared a step, other than the very first."""
    job.gather(2, READY)
    job.wait_until(lambda: hashes(job, "worker-0").keys() & hashes(job, "worker-1").keys() - {0})


def saved_scores(job: LaunchedJob) -> torch.Tensor:
    parts = [dict(np.load(path)) for path in sorted(job.folder.glob("out/scores-*.npz"))]
    assert np.concatenate([part["indices"] for part in parts]).tolist() == [*range(TEST_RECORDS)]
    return torch.from_numpy(np.concatenate([part["scores"] for part in parts]))


def exact_auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    positives, negatives = scores[labels == 1], scores[labels == 0].sort().values
    below, not_above = (torch.searchsorted(negatives, positives, right=r) for r in (False, True))
    return float((below + not_above).sum()) / (2 * len(positives) * len(negatives))


def check_outputs(finished: Finished, test_file: Path) -> None:
    """The job's AUC, the sink's scores and the twin all describe one good model."""
    job, result = finished
    assert (result["version"], result["records"]) == (STEPS, EPOCHS * TRAIN_RECORDS)
    assert result["metrics"]["auc"] >= 0.90
    ids, labels = deepfm.read_adult(test_file).tensors
    scores = saved_scores(job)
    assert result["metrics"]["auc"] == pytest.approx(exact_auc(scores, labels), abs=1e-4)

    saved = torch.load(job.folder / "out/deepfm.pt")
    twin = deepfm.DeepFM(torch.nn.Embedding(len(saved["ids"]), deepfm.WIDTH)).eval()
    twin.load_state_dict(saved["state_dict"])
    known = torch.isin(ids, saved["ids"]).all(1)
    assert known.float().mean() > 0.99
    rows = torch.searchsorted(saved["ids"], ids[known])
    torch.testing.assert_close(twin(rows).sigmoid(), scores[known])


def test_it_reaches_an_auc_of_0_90(undisturbed: Finished, real_data: Path) -> None:
    check_outputs(undisturbed, real_data / "adult.test")


def test_killing_a_shard_and_a_worker_changes_no_bit(undisturbed: Finished, start: Start) -> None:
    job = start("--ps=2 --workers=2")
    wait_until_both_train(job)
    job.kill("ps-1", "worker-0")
    assert job.version() < STEPS
    job.gather(2, READY)
    result = job.result()

    replicas = job.ask("status")["replicas"]
    assert (replicas["ps"]["failed"], replicas["worker"]["failed"]) == (1, 1)
    assert hashes(job, "worker-2"), "the replacement never trained"
    assert result["model_digest"] == undisturbed.result["model_digest"]
    assert torch.equal(saved_scores(job), saved_scores(undisturbed.job))


def test_all_reduce_goes_on_with_a_worker_killed_and_one_added(
    start: Start, real_data: Path
) -> None:
    job = start("--ps=2 --workers=2", "--all-reduce=gloo")
    wait_until_both_train(job)
    job.kill("worker-0")
    job.ask("scale", "--workers=3")
    assert job.version() < STEPS
    job.gather(3, READY)
    check_outputs(Finished(job, job.result()), real_data / "adult.test")
    assert any("all-reduce" in event["message"] for event in job.ask("status")["events"])

    # Within training each rank has a dense state of its own. Afterwards all load the shards' copy.
    killed, *finishers = (hashes(job, f"worker-{number}") for number in range(4))
    assert max(killed) < STEPS - 1
    assert all(STEPS - 1 in finisher for finisher in finishers)
    printed = {pair for worker in (killed, *finishers) for pair in worker.items()}
    assert sorted(step for step, _ in printed) == [*range(0, STEPS, 5)], "the ranks disagree"
    assert len({value for _, value in printed}) == len(printed), "the dense state stood still"
