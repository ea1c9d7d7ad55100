"""Prepared scripts as jobs: their data, their runs, their workers and their output."""

import json
import signal
import subprocess
import textwrap

import pytest
from running import PROGRAM, SCRIPTS, environment_with, job_command, launch, run, run_alone

import tensorkeep as tk

HEAD = """
import os
import tensorkeep as tk
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

def train(data, epochs=2, sampler=None, **options):
    rows = nn.Embedding(64, 1, _weight=torch.zeros(64, 1))
    model = nn.ModuleDict({os.environ.get("NAME", "rows"): rows})
    optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ.get("LR", 1)))
    loader = DataLoader(data, batch_size=2, shuffle=sampler is None, sampler=sampler)
    model, optimizer, loader = tk.torch.prepare(model, optimizer, loader, **options)
    for _ in range(epochs):
        for ids in loader:
            optimizer.zero_grad()
            (-rows(ids).sum()).backward()
            optimizer.step()
    return rows.weight.detach().flatten().tolist()
"""


@pytest.fixture
def write(tmp_path):
    def write(body):
        (tmp_path / "train.py").write_text(HEAD + textwrap.dedent(body))
        return tmp_path / "train.py"

    return write


def rows_of(job, name="rows.weight"):
    with tk.open_checkpoint(job.folder / "job") as saved:
        return saved.rows(name, range(64)).flatten().tolist()


def test_workers_agree_on_unseeded_splits_and_sets_and_one_prints(write, tmp_path):
    script = write("""
        vocabulary = {word: i for i, word in enumerate({f"sku{i}" for i in range(64)})}
        part, _ = random_split([vocabulary[f"sku{i}"] for i in range(64)], [32, 32])
        print("sum", sum(train(part)))
        tk.torch.once(lambda: open("once", "a").write("x"))
    """)
    job = launch(tmp_path, script, "--workers=2")
    assert sorted(rows_of(job)) == 32 * [0] + 32 * [1]
    assert job.result["records"] == 64
    assert job.said.count("sum 32.0") == 1
    assert (tmp_path / "once").read_text() == "x"


def test_workers_with_other_data_are_an_error(write, tmp_path):
    script = write("train([int(os.environ['TENSORKEEP_RANK'])] * 8)")
    assert "the data differs" in launch(tmp_path, script, "--workers=2", succeeds=False).said


UNSIZED = """
class Unsized(torch.utils.data.Dataset):
    def __getitem__(self, key):
        return int(key.removeprefix("sku")) + shift

shift = int(os.environ["SHIFT"]) * int(os.environ["TENSORKEEP_RANK"])
train(Unsized(), epochs=1, sampler=[f"sku{i}" for i in range(8)])
"""


def test_a_data_set_without_a_length_is_shared_out_and_compared(write, tmp_path):
    script = write(UNSIZED)
    job = launch(tmp_path / "alike", script, "--workers=2", SHIFT="0")
    assert rows_of(job)[:9] == 8 * [0.5] + [0]
    unlike = launch(tmp_path / "unlike", script, "--workers=2", SHIFT="1", succeeds=False)
    assert "the data differs" in unlike.said


def test_a_short_last_step_counts_each_record_once(write, tmp_path):
    job = launch(tmp_path, write("train(range(6), epochs=1)"), "--workers=2")
    assert sorted(rows_of(job)[:6]) == [0.5, 0.5, 0.5, 0.5, 1, 1]
    assert job.result["records"] == 6


def test_daily_training_continues_and_a_mere_repeat_is_no_new_day(write, tmp_path):
    script = write("first = int(os.environ['DAY']); train(range(first, first + 4), epochs=1)")
    first = launch(tmp_path, script, "--workers=1", DAY="0")
    assert launch(tmp_path, script, "--workers=1", DAY="0").result == first.result
    assert "--continue" in launch(tmp_path, script, "--workers=1", DAY="2", succeeds=False).said
    misnamed = launch(tmp_path, script, "--workers=1", DAY="0", NAME="row", succeeds=False)
    assert "has no 'row.weight'" in misnamed.said
    second = launch(tmp_path, script, "--workers=1 --continue", DAY="2", LR="10")
    assert rows_of(second)[:7] == [1, 1, 11, 11, 10, 10, 0]
    assert second.result["records"] == 4

    source = tmp_path / "job"
    other = launch(tmp_path / "other", script, f"--workers=1 --init-from={source}", DAY="0")
    assert rows_of(other)[:7] == [2, 2, 12, 12, 10, 10, 0]


def test_evaluate_runs_the_script_on_the_saved_model_or_not_at_all(write, tmp_path):
    script = write("print('sum', sum(train(range(8))))")
    launch(tmp_path, script, "--workers=1")
    assert "sum 16.0" in launch(tmp_path, script, "--workers=2", "evaluate").said
    assert (
        "has no 'x.weight'"
        in launch(tmp_path, script, "", "evaluate", NAME="x", succeeds=False).said
    )


def test_a_second_model_inherits_nothing(write, tmp_path):
    script = write("print([sum(train(range(8))) for fold in range(3)])")
    assert "[16.0, 16.0, 16.0]" in run_alone(tmp_path, script).said


def test_ranks_that_go_different_ways_are_an_error(write, tmp_path):
    script = write(
        "train(range(8), epochs=0); m = nn.Linear(1, 1); o = torch.optim.SGD(m.parameters())\n"
        "tk.torch.prepare(m, o)\nfor _ in range(1 + int(os.environ['TENSORKEEP_RANK'])): o.step()"
    )
    assert (
        "another has left the loop" in launch(tmp_path, script, "--workers=2", succeeds=False).said
    )


HABITS = """
import copy, signal
torch.manual_seed(0)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.calls = nn.Embedding(64, 2), 0

    def forward(self, ids):
        self.calls, rows = self.calls + 1, self.rows(ids)
        self.penalty = rows.square().mean() / self.calls
        return rows[ids % 3 > 0].sum(1)

model, seen, lowest = Model(), torch.ones(64), 1e9
average = copy.deepcopy(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(range(64), batch_size=8, shuffle=True)
model, optimizer, loader = tk.torch.prepare(model, optimizer, loader)
for epoch in range(3):
    for ids in loader:
        optimizer.zero_grad()
        seen[ids // 4] += 1
        loss = (model(ids) - seen[ids[ids % 3 > 0]]).square().sum() / 50 + model.penalty
        loss.backward()
        optimizer.step()
        if loss.item() < lowest:
            lowest, best = loss.item(), copy.deepcopy(model.state_dict())
        if "AVERAGE" in os.environ:
            average.rows.weight.data.lerp_(model.rows.weight.data, 0.1)
        if model.calls == int(os.environ["DIE"]) and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
model.load_state_dict({k: (v + model.state_dict()[k]) / 2 for k, v in best.items()})
"""


def test_a_replacement_rebuilds_the_scripts_own_state_or_fails(write, tmp_path):
    script = write(HABITS)
    calm, killed = (
        launch(tmp_path / step, script, "--workers=1", DIE=step) for step in ("0", "21")
    )
    assert (killed.folder / "died").exists()
    assert killed.result["model_digest"] == calm.result["model_digest"]
    script.write_text(script.read_text().replace("lr=0.1", "lr=0.1, momentum=0.5"))
    failed = launch(tmp_path, script, "--workers=1", DIE="21", AVERAGE="", succeeds=False)
    assert "a copy of its model" in failed.said


def test_len_counts_what_the_loop_yields(write, tmp_path):
    script = write("""
        model = nn.Linear(1, 1)
        loaders = [DataLoader(torch.ones(size, 1)) for size in (8, 4)]
        optimizer = torch.optim.SGD(model.parameters())
        model, optimizer, *loaders = tk.torch.prepare(model, optimizer, *loaders)
        for _ in range(2):
            lengths, seen = [len(loader) for loader in loaders], []
            for x in loaders[0]:
                model(x).sum().backward()
                optimizer.step()
                seen.append(x)
            with torch.no_grad():
                assert lengths == [len(seen), sum(1 for _ in loaders[1])] == [4, 4]
                assert len(loaders[0]) == sum(1 for _ in loaders[0]) == 8
    """)
    assert launch(tmp_path, script, "--workers=2").result["records"] == 16


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("train(range(8), epochs=1 + rank)", "another has left the loop"),
        ("os.environ['LR'] = str(1 + rank); train(range(8))", "different learning rates"),
    ],
)
def test_ranks_that_disagree_between_loops_are_an_error(write, tmp_path, body, message):
    script = write(f"rank = int(os.environ['TENSORKEEP_RANK']); {body}")
    assert message in launch(tmp_path, script, "--workers=2", succeeds=False).said


def test_a_debugger_works_without_a_launcher(write, tmp_path):
    script = write("rows = train(range(8)); breakpoint()")
    command = job_command(script, "")[-2:]
    said = subprocess.check_output(
        command, input="p sum(rows) + 1\nc\n", text=True, env=environment_with()
    )
    assert "17.0" in said


def test_scaling_and_resuming_on_fewer_workers_keep_the_bits(tmp_path):
    script = tmp_path / "slow.py"
    gate = """\
        while step == int(os.environ.get("HOLD", -1)) and not os.path.exists(f"go {step}"):
            print("waiting", step)
            time.sleep(0.1)
"""
    text = (
        (SCRIPTS / "factorization.py")
        .read_text()
        .replace("        others =", gate + "        others =")
    )
    script.write_text(f"import os, sys, time; sys.path.append({str(SCRIPTS)!r})\n{text}")
    calm = launch(tmp_path / "calm", script, "--workers=2")

    def start(flags, hold):
        variables = environment_with(WAY="tensorkeep", HOLD=hold)
        job = subprocess.Popen(
            job_command(script, flags),
            cwd=tmp_path,
            env=variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        assert any(line.startswith("waiting") for line in job.stderr)
        return job

    with start("--workers=2", "25") as first:
        first.send_signal(signal.SIGTERM)
        assert json.loads(first.communicate()[0])["state"] == "Restarting"
    with start("--workers=3 --ps=2", "45") as second:
        run(tmp_path, [PROGRAM, "scale", "--job-dir=job", "--workers=1"])
        (tmp_path / "go 45").touch()
        assert json.loads(second.communicate()[0])["model_digest"] == calm.result["model_digest"]
