"""While shards have rows on disk, they hear of each batch one early, and no result changes."""

import json
import subprocess
import sys

import pytest

from tensorkeep.torch._tables import look_ahead

SCRIPT = """
import json, pathlib, torch
import tensorkeep as tk

class Records:
    last = 0

    def __len__(self):
        return 2000

    def __getitem__(self, index):
        self.last = index
        return index

def into_one_buffer(records, buffer=torch.zeros(20, dtype=torch.int64)):
    return buffer.copy_(torch.tensor(records))

job, data, ahead = tk.torch.Job(), Records(), []
rows = tk.torch.Embedding("rows", 64)
optimizer = job.optimizer(rows, dense=tk.SGD(0.1), sparse=tk.Adagrad(0.1))
for collate in [into_one_buffer, None]:
    for ids in job.batches(data, 20, batches_per_step=1, collate_fn=collate):
        ahead.append(data.last != ids[-1].item())
        optimizer.zero_grad()
        torch.dropout(rows(ids), 0.5, train=True).square().sum().backward()
        optimizer.step()
pathlib.Path("ahead.json").write_text(json.dumps(ahead))
"""


def test_batches_are_loaded_early_only_for_rows_on_disk(program, tmp_path):
    def train(*flags):
        command = [program, "train", "--temporary", "--json", "--workers=1", *flags]
        command += ["--", sys.executable, "-c", SCRIPT]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        ahead = json.loads((tmp_path / "ahead.json").read_text())
        return json.loads(done.stdout)["model_digest"], sum(ahead)

    digest, early = train("--spill-dir=spill", "--cache-bytes=64KiB")
    assert early > 80
    assert train() == (digest, 0)


def test_an_error_in_loading_early_waits_for_its_turn(monkeypatch):
    announced, worked_on = [], []
    monkeypatch.setattr(look_ahead, "_announce", lambda _, rows: announced.extend(rows) or True)
    batches = look_ahead.LookAhead(None, map(int, "123x"), lambda batch: [batch])

    def work():
        for batch in batches:
            batches.before(batch)
            worked_on.append((batch, announced[-1]))

    with pytest.raises(ValueError, match="'x'"):
        work()
    assert worked_on == [(1, 1), (2, 3), (3, 3)]
