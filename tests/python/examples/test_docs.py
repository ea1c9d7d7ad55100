"""The code on the first pages that a user reads runs as it is printed."""

import re
import subprocess
import sys

import torch
from launched_job import EXAMPLES, ROOT

DATA = """
import torch
torch.manual_seed(0)
ids = torch.randint(20, (8192,))
dataset = torch.utils.data.TensorDataset(ids, (ids % 2).float()[:, None])
"""


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_the_quick_start_shows_the_script():
    assert blocks("docs/get-started.md", "python") == [(EXAMPLES / "quick_start.py").read_text()]


def test_the_quick_start_learns(launch):
    flags = "--ps 2 --workers 2"
    commands = "".join(blocks("docs/get-started.md", "sh"))
    assert f"tensorkeep train {flags} -- python quick_start.py" in commands
    job = launch(flags, "quick_start.py")
    assert job.result()["records"] == 60_000
    assert float(re.findall(r"accuracy (.*)", job.logs()["worker-0"])[-1]) > 0.95


def test_the_readmes_one_line_changes_no_weight(tmp_path):
    (diff,) = blocks("README.md", "diff")
    weights = []
    for signs in (" ", ""), (" ", "", "+"):
        source = "\n".join(line[1:] for line in diff.splitlines() if line[:1] in signs)
        source += "\ntorch.save(model.state_dict(), 'model.pt')"
        subprocess.run([sys.executable, "-c", DATA + source], cwd=tmp_path, check=True)
        weights.append(torch.load(tmp_path / "model.pt"))
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)
