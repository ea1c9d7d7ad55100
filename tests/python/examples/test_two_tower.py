import re
from collections.abc import Callable

import torch
import two_tower
from launched_job import LaunchedJob

import tensorkeep as tk


def test_it_learns_one_shared_table_and_stops_early(launch: Callable[..., LaunchedJob]) -> None:
    job = launch("--ps=2 --workers=2", "two_tower.py")
    job.result()
    logs = job.logs()
    said = [re.findall(r"recall (.*)", logs[f"worker-{rank}"]) for rank in (0, 1)]
    assert said[0] == said[1]
    *recalls, kept = map(float, said[0])
    assert 1 < len(recalls) < two_tower.MOST_EPOCHS
    assert kept == recalls[-2] > 0.7  # Chance is 0.02, and knowing each user's topic gives 0.80.
    with tk.open_checkpoint(job.folder / "job") as checkpoint:
        assert list(checkpoint.tables) == ["items.weight"]


def test_an_item_is_not_its_own_negative() -> None:
    items = torch.tensor([7, 7, 9])
    perfect = 100.0 * (items[:, None] == items)
    assert two_tower.in_batch_loss(perfect, items) == 0
