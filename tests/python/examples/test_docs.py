"""The code on the first pages that a user reads runs as it is printed."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from launched_job import EXAMPLES, ROOT, LaunchedJob
from torch.utils.data import TensorDataset

import tensorkeep as tk


def blocks(page: str, language: str) -> list[str]:
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_side(sign: str) -> dict[str, Any]:
    """Runs the script as it is before ("-") or after ("+") the move, and gives its variables."""
    (diff,) = blocks("from-nn-embedding.md", "diff")
    source = "\n".join(line[1:] for line in diff.splitlines() if line[:1] in (sign, " ", ""))
    torch.manual_seed(0)
    ids = torch.randint(20, (8192,))
    variables = {"dataset": TensorDataset(ids, (ids % 2).float())}
    exec(source, variables)
    return variables


def test_the_quick_start_shows_the_script() -> None:
    assert blocks("quick-start.md", "python") == [(EXAMPLES / "quick_start.py").read_text()]


def test_the_quick_start_learns(launch: Callable[..., LaunchedJob]) -> None:
    flags = "--ps 2 --workers 2"
    assert f"tensorkeep train {flags} -- python quick_start.py\n" in blocks("quick-start.md", "sh")
    result = launch(flags, "quick_start.py").result()
    assert (result["version"], result["records"], result["eval_records"]) == (60, 60_000, 4000)
    assert result["metrics"]["accuracy"] > 0.95


def test_five_lines_change() -> None:
    (diff,) = blocks("from-nn-embedding.md", "diff")
    assert len(re.findall(r"^\+", diff, re.MULTILINE)) == 5


def test_a_model_moves_to_the_shards_and_back(
    sync_cluster: tk.LocalCluster, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORKEEP_ADDRESS", sync_cluster.address)
    before, after = run_side("-"), run_side("+")
    ids = torch.arange(20)
    with after["job"]:
        for script in before, after:
            assert torch.equal(script["model"](ids) > 0, ids % 2 == 1)

        trained = before["model"].state_dict()
        torch.save(trained, "pretrained.pt")
        load, export = blocks("from-nn-embedding.md", "python")
        exec(load, after)
        torch.testing.assert_close(after["model"](ids), before["model"](ids))
        exec(export, after | {"PlainModel": before["Model"]})
        torch.testing.assert_close(torch.load("trained.pt"), trained, rtol=0, atol=0)
