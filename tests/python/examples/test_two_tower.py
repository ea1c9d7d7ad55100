from collections.abc import Callable

import torch
import two_tower
from launched_job import LaunchedJob

import tensorkeep as tk


def test_it_learns_one_shared_table_and_stops_early(launch: Callable[..., LaunchedJob]) -> None:
    job = launch("--ps=2 --workers=2", "two_tower.py")
    recalls = [evaluation["metrics"]["recall"] for evaluation in job.result()["evaluations"]]
    assert recalls[-1] > 0.7  # Chance is 0.02, and knowing each user's topic gives 0.80.
    assert 1 < len(recalls) < two_tower.MOST_EPOCHS
    assert recalls[-1] < recalls[-2] + two_tower.LEAST_GAIN
    logs = job.logs()
    assert logs["worker-0"].count("recall") == logs["worker-1"].count("recall") == len(recalls)
    with tk.open_checkpoint(job.folder / "job") as checkpoint:
        assert checkpoint.count_rows("items") == two_tower.ITEMS


def test_an_item_is_not_its_own_negative() -> None:
    items = torch.tensor([7, 7, 9])
    perfect = 100.0 * (items[:, None] == items)
    assert two_tower.in_batch_loss(perfect, items) == 0
