"""What earlier releases have stored goes on as it began."""

import shutil
from pathlib import Path

import numpy as np
import torch
from running import launch

import tensorkeep as tk
from tensorkeep.torch._ranks.gradients import Gradients
from tensorkeep.torch._ranks.records import TABLE, Key, Records, decode

GOLDEN = Path(__file__).parent / "golden"


def test_a_script_of_format_1_resumes_with_its_steps_and_its_schedule(tmp_path):
    """The job was stopped after three steps."""
    shutil.copytree(GOLDEN / "format-1", tmp_path / "job")
    job = launch(tmp_path, GOLDEN / "format_1.py", "--workers=1")
    assert (job.result["version"], job.result["records"]) == (8, 32)
    with tk.open_checkpoint(tmp_path / "job") as saved:
        assert saved.rows("rows", [0]).item() == 2 - 0.5**7


def test_the_ranks_table_of_format_1_reads_as_it_always_has(sync_client):
    client = sync_client
    rows = np.zeros((3, 256), np.float32)
    rows[2, :2] = [0, 0x3FC0]
    rows[0, :7] = [3, 0, 0, 0, 0x315B, 0x392C, 0x205D]
    rows[1, :18] = [14, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.5, -2]
    table = client.embedding_table("tensorkeep:ranks 1", 256, tk.SGD())
    version = client.push(assign={table: ([1 << 32, (2 << 40) + (3 << 32), 4 << 32], rows)})

    records, gradients = Records(client), Gradients()
    assert table.name == TABLE
    assert decode(*records.read([0], Key.KEPT, version)) == [1, 9]
    assert records.series(0, Key.LOSSES, 1, version).tolist() == [1.5]
    gradients.track([parameter := torch.nn.Parameter(torch.zeros(2))], None)
    gradients.set_to_mean(records.read([2], Key.GRADIENTS, version))
    assert parameter.grad.tolist() == [0.5, -2]
