"""Lightning's Trainer trains the same model with our strategy."""

import importlib.util

import pytest
from running import SCRIPTS, launch, run_alone
from test_scripts import ROUNDING
from torch.testing import assert_close

SCRIPT = SCRIPTS / "lightning_trainer.py"


@pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="Lightning is optional")
def test_lightning_trains_alike_alone_and_on_two_workers_that_are_killed(tmp_path):
    plain = run_alone(tmp_path / "plain", SCRIPT, "plain")
    assert_close(run_alone(tmp_path / "alone", SCRIPT).weights, plain.weights, **ROUNDING)
    job = launch(tmp_path / "job", SCRIPT, "--workers=2", BATCH="8", DIE="0:40 1:70")
    assert len(list(job.folder.glob("died *"))) == 2
    assert_close(job.weights, plain.weights, **ROUNDING)
