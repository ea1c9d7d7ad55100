"""Ordinary scripts train the same model with the one line as without it."""

import functools
import importlib.util
import re

import pytest
from running import SCRIPTS, launch, run_alone, run_two_ranks
from torch.testing import assert_close

import tensorkeep as tk

# Rank 0 is the one that prints. An odd step of the two towers lies between their two optimizers.
DEATHS = {
    "factorization": "0:27 1:40 0:52",
    "two_towers": "1:45 0:64 0:101",
    "sequences": "0:16 1:23 0:40",
    "dlrm": "0:25 1:32",
}
ROUNDING = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(scope="module", params=DEATHS)
def script(request):
    if request.param == "dlrm" and importlib.util.find_spec("torchrec") is None:
        pytest.skip("scripts/test-torch-versions.sh installs TorchRec")
    return SCRIPTS / f"{request.param}.py"


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return functools.cache(
        lambda s: launch(tmp_path_factory.mktemp("calm"), s, "--workers=2 --ps=2")
    )


def progress(run):
    return re.findall(r"^(?:epoch|step) \d+: .*", run.said, re.MULTILINE)


def test_alone_it_trains_what_torch_trains(script, tmp_path):
    plain = run_alone(tmp_path / "plain", script, "plain")
    ours = run_alone(tmp_path / "ours", script)
    assert_close(ours.weights, plain.weights, **ROUNDING)
    assert len(progress(ours)) == len(progress(plain)) > 0


def test_two_workers_train_what_two_ranks_train(script, calm, tmp_path):
    expected, job = run_two_ranks(tmp_path, script).weights, calm(script)
    assert_close(job.weights, expected, **ROUNDING)
    assert len(list(job.folder.glob("job/checkpoints/*"))) <= 6 + len(progress(job))  # And loops.
    # The job's own last version is the model that the script ended with.
    with tk.open_checkpoint(job.folder / "job") as saved:
        for name, values in job.weights.items():
            if name in saved.tables:
                assert_close(saved.rows(name, range(len(values))), values.numpy(), rtol=0, atol=0)
            elif name in saved.dense_tensors and values.is_floating_point():
                assert_close(saved.dense(name), values.numpy(), rtol=0, atol=0)


def test_kills_change_no_bit_and_repeat_no_line(script, calm, tmp_path):
    deaths = DEATHS[script.stem]
    killed = launch(tmp_path, script, "--workers=2 --ps=1", DIE=deaths)
    assert len(list(tmp_path.glob("died *"))) == len(deaths.split())
    for key in ("model_digest", "records", "version"):
        assert killed.result[key] == calm(script).result[key]
    assert_close(killed.weights, calm(script).weights, rtol=0, atol=0)
    # Factorization prints a loss other than the one that it calls backward() on.
    end = len("epoch 0") if script.stem == "factorization" else None
    assert [x[:end] for x in progress(killed)] == [x[:end] for x in progress(calm(script))]


def test_rows_on_disk_change_no_bit(tmp_path):
    script, flags = SCRIPTS / "wide_rows.py", "--workers=1 --ps=1"
    plain = launch(tmp_path / "plain", script, flags)
    spilling = launch(
        tmp_path, script, f"{flags} --spill-dir=spill --cache-bytes=64KiB", DIE="0:150"
    )
    assert spilling.result["model_digest"] == plain.result["model_digest"]
    assert_close(spilling.weights, plain.weights, rtol=0, atol=0)
