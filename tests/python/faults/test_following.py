"""`train --follow` trains on each record once, whatever happens to its files and its processes."""

import base64
import gzip
import hashlib
import json
import os
import pickle
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from jobs import Job, wait_for

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

ROOT = Path(__file__).parents[3]
COUNTER = ["--", sys.executable, Path(__file__).with_name("count_records.py")]
SMALL = ["--batch-size=16", "--batches-per-step=2", "--model=fm", "--label=y"]


def clicks(seed, records=500):
    draw = random.Random(seed)
    rows = [(draw.randrange(300), draw.randrange(8)) for _ in range(records)]
    lines = [f"{int(draw.random() < (ad + 1) / 9)},u{user},a{ad}\n" for user, ad in rows]
    return "y,user,ad\n" + "".join(lines)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def follow(job, data, *flags):
    return job.start("train", f"--data={data}", "--follow", *flags)


def following(job):
    return job.status().get("following", {})


def await_saved(job, files):
    wait_for(lambda: following(job).get("files_saved", 0) >= files, f"{files} saved files")
    wait_for(lambda: following(job)["files_waiting"] == 0, "the other files")
    assert following(job)["files_saved"] == files


def saved(job):
    with tk.open_checkpoint(job.folder) as reader:
        return reader.version, hashlib.sha256(pickle.dumps(dict(reader.get_model()))).hexdigest()


def calm_run(tmp_path, texts, *flags):
    (data := tmp_path / "calm-data").mkdir()
    for number, text in enumerate(texts):
        (data / f"{number:03}.csv").write_text(text)
    with Job(tmp_path / "calm") as job:
        await_saved(follow(job, data, *SMALL, *flags), len(texts))
        return saved(job)


def refusal(*words):
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True, timeout=60)
    assert done.returncode in (1, 2), done.stderr
    return done.stderr


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_kills_change_nothing(job, data, tmp_path, mode):
    texts = [clicks(seed, 20_000 + seed) for seed in range(6)]
    flags = [*SMALL, "--ps=2", "--workers=3", f"--mode={mode}"]
    if mode == "async":
        flags.remove("--batches-per-step=2")
    (data / "0.csv").write_text(texts[0])
    follow(job, data, *flags)
    for number, victim in enumerate(["ps", "worker", "master", "ps", "master"], start=1):
        await_saved(job, number)
        (data / f"{number - 1}.csv").unlink()
        version = job.status()["version"]
        (data / f"{number}.csv").write_text(texts[number])
        wait_for(lambda: job.status()["version"] > version, "training")  # noqa: B023
        if victim == "master":
            job.kill_master()
            follow(job, data, *flags)
        else:
            os.kill(job.nodes(victim)[0]["pid"], signal.SIGKILL)
    await_saved(job, 6)
    if mode == "sync":
        assert saved(job) == calm_run(tmp_path, texts)
    else:
        assert saved(job)[0] == 6 * 157 * 8  # A push for each minibatch, in tasks of 8.
    assert "FileLost" not in job.reasons()


def test_the_order_of_arrival_outlives_a_rollback(job, data, tmp_path):
    flags = [*SMALL, "--durability=none", "--checkpoint-seconds=0"]
    (data / "z.csv").write_text(clicks(1))
    follow(job, data, *flags)
    wait_for(lambda: job.status()["version"] == 16, "the first file")
    (data / "a.csv").write_text(clicks(2))
    wait_for(lambda: job.status()["version"] == 32, "the second file")
    job.replace("ps")
    wait_for(lambda: "RolledBack" in job.reasons() and job.status()["version"] == 32, "the repeat")
    assert job.command("stop").returncode == 0
    assert saved(job) == calm_run(tmp_path, [clicks(1), clicks(2)])


def test_files_that_grow_move_or_are_replaced(job, data):
    def records():
        return following(job)["scored_records"]

    (data / "a.csv").write_text(clicks(1))
    await_saved(follow(job, data, *SMALL), 1)
    with (data / "a.csv").open("a") as file:
        file.write("1,u1,a1\n0,u2,a2\n")
    await_saved(job, 2)
    assert records() == 502

    (data / "done").mkdir()
    (data / "a.csv").rename(data / "done/a.csv")
    (data / "link.csv").symlink_to(data / "done/a.csv")
    for name in ["b.csv.tmp", ".b.csv", "_SUCCESS"]:
        (data / name).write_text(clicks(2))
    (data / "c.csv.gz").write_bytes(gzip.compress(clicks(3, 100).encode()))
    await_saved(job, 3)
    assert records() == 602

    (data / "done/a.csv").touch()
    (data / "c.csv.gz").write_bytes(gzip.compress(clicks(4, 200).encode()))
    await_saved(job, 4)
    assert records() == 802


def test_rotated_logs_are_not_taken_again(job, data):
    log = data / "log.csv"
    log.write_text(clicks(1))
    await_saved(follow(job, data, *SMALL), 1)
    log.rename(data / "old.csv")
    log.write_text(clicks(2))
    await_saved(job, 2)
    with log.open("a") as file:
        file.write("1,u1,a1\n")
    (data / "old.csv").rename(data / "older.csv")
    log.rename(data / "old.csv")
    log.write_text(clicks(3))
    await_saved(job, 4)
    shutil.copyfile(log, data / "copy.csv")
    log.write_text(clicks(4))
    await_saved(job, 5)
    assert following(job)["scored_records"] == 2001


def test_a_glob_leaves_out_unfinished_names(job, data):
    (data / "_a.csv").write_text(clicks(1, 7))
    (data / "b.csv").write_text(clicks(2))
    await_saved(follow(job, data / "*.csv", *SMALL), 1)
    assert following(job)["scored_records"] == 500


def test_a_folder_that_was_away_is_not_taken_again(job, data, tmp_path):
    (other := tmp_path / "other").mkdir()
    (data / "a.csv").write_text(clicks(1))
    await_saved(follow(job, data, f"--data={other}", *SMALL), 1)
    data.rename(tmp_path / "away")
    (other / "b.csv").write_text(clicks(2))
    await_saved(job, 2)
    (tmp_path / "away").rename(data)
    (other / "c.csv").write_text(clicks(3))
    await_saved(job, 3)
    assert following(job)["scored_records"] == 1500


def test_a_file_that_is_open_to_write_waits(job, data):
    with (data / "a.csv").open("w") as slow:
        slow.write(clicks(1)[:-4])
        slow.flush()
        (data / "b.csv").write_text(clicks(2))
        follow(job, data, *SMALL)
        wait_for(lambda: following(job).get("files_saved") == 1, "the closed file")
        assert (following(job)["files_waiting"], following(job)["bad_files"]) == (1, 0)
        slow.write(clicks(1)[-4:])
    await_saved(job, 2)
    assert following(job)["scored_records"] == 1000


def test_a_bad_file_is_named_and_taken_once_it_is_mended(job, data):
    (data / "a.csv").write_text("not data")
    (data / "b.csv").write_text(clicks(1))
    (data / "c.csv").write_text(clicks(2) + "1,u1,a1,extra\n")
    (data / "d.csv").write_text(clicks(3))
    await_saved(follow(job, data, *SMALL), 2)
    first, second = following(job)["errors"]
    assert f"{data}/a.csv" in first
    assert f"{data}/c.csv, line 502" in second
    assert f"{data}/c.csv" in job.command("status").stdout
    (data / "a.csv").unlink()
    (data / "c.csv").write_text(clicks(2))
    await_saved(job, 3)
    assert (following(job)["bad_files"], following(job)["scored_records"]) == (0, 1500)


@pytest.mark.parametrize("fate", ["moved", "removed", "away", "half a line"])
def test_a_file_that_goes_while_it_is_trained_on(job, data, tmp_path, fate):
    (data / "a.csv").write_text(clicks(1))
    await_saved(follow(job, data, *SMALL, "--workers=1"), 1)
    worker = job.nodes("worker")[0]["pid"]
    os.kill(worker, signal.SIGSTOP)
    (data / "b.csv").write_text(clicks(2))
    wait_for(lambda: "b.csv" in (job.folder / "feed").read_text(), "the second file")
    with (data / "b.csv").open("a", buffering=1) as writer:
        if fate == "half a line":
            print("1", end="", file=writer, flush=True)
        else:
            (data / "b.csv").rename(data / "moved.csv" if fate == "moved" else tmp_path / "b.csv")
        os.kill(worker, signal.SIGCONT)
        if fate != "moved":
            wait_for(lambda: "FileMissing" in job.reasons(), "the warning")
        if fate == "half a line":
            print(",u1,a1", file=writer)
        if fate == "away":
            (tmp_path / "b.csv").rename(data / "b.csv")
    (data / "z.csv").write_text(clicks(3))
    files, records = {"removed": (2, 1000), "half a line": (4, 1501)}.get(fate, (3, 1500))
    await_saved(job, files)
    assert ("FileLost" in job.reasons()) == (fate == "removed")
    assert following(job)["scored_records"] == records


def test_a_column_that_is_empty_at_first_is_learnt_later(job, data):
    header, *rows = clicks(1).splitlines()
    (data / "a.csv").write_text("\n".join([f"{header},hint", *(f"{row}," for row in rows)]))
    hinted = (f"{row},{'good' if row[0] == '1' else 'poor'}" for row in rows)
    (data / "b.csv").write_text("\n".join([f"{header},hint", *hinted]))
    await_saved(follow(job, data, *SMALL), 2)
    with tk.open_checkpoint(job.folder) as reader:
        good, poor = reader.predict(
            {"user": ["u1"] * 2, "ad": ["a1"] * 2, "hint": ["good", "poor"]}
        )
    assert good > poor + 0.2


@pytest.mark.parametrize("loss", ["the record", "the directory"])
def test_a_checkpoint_knows_its_files(job, data, tmp_path, loss):
    flags = [*SMALL, f"--checkpoint-dir={tmp_path / 'mirror'}"]
    (data / "a.csv").write_text(clicks(1))
    await_saved(follow(job, data, *flags), 1)
    job.kill_master()
    if loss == "the record":
        (job.folder / "feed").write_text("{")
    else:
        job.folder.rename(tmp_path / "lost")
    (data / "b.csv").write_text(clicks(2))
    await_saved(follow(job, data, *flags), 2)
    assert saved(job) == calm_run(tmp_path, [clicks(1), clicks(2)])


def test_the_record_forgets_files_that_are_gone(job, data):
    (data / "000.csv").write_text(clicks(0))
    follow(job, data, *SMALL)
    for number in range(1, 400):
        (data / f"{number:03}.csv").write_text(clicks(number, 20))
    await_saved(job, 400)
    shutil.rmtree(data)
    data.mkdir()
    (data / "last.csv").write_text(clicks(0))
    await_saved(job, 401)
    record = json.loads((job.folder / "feed").read_text())
    assert len(record["portions"]) == 256
    assert len(base64.b64decode(record["taken"])) == 56  # One file's.


def test_a_finished_job_goes_on_to_follow(job, data, tmp_path):
    (tmp_path / "history.csv").write_text(clicks(0))
    done = job.command("train", f"--data={tmp_path / 'history.csv'}", *SMALL, "--epochs=1")
    assert done.returncode == 0, done.stderr
    assert "--continue" in job.command("train", f"--data={data}", "--follow", *SMALL).stderr
    for files in 1, 2:
        (data / f"{files}.csv").write_text(clicks(files))
        await_saved(follow(job, data, "--continue"), files)
        assert job.command("stop").returncode == 0
    assert saved(job)[0] == 3 * 16
    changed = job.command("train", f"--data={data}", "--follow", "--continue", "--lr=0.5")
    assert "--init-from" in changed.stderr


def test_scores_before_training_reach_the_page_and_prometheus(job, data):
    (data / "a.csv").write_text(clicks(1, 20_000))
    await_saved(follow(job, data, "--label=y"), 1)
    page = job.status()["page"]
    with urllib.request.urlopen(page + "page.json") as reply:
        shown = json.load(reply)["status"]["following"]
    with urllib.request.urlopen(page + "metrics") as reply:
        series = re.findall(r'progressive_metric{metric="(.*)"} (.*)', reply.read().decode())
    assert {name: float(value) for name, value in series} == pytest.approx(
        {name: shown[name] for name in ("auc", "logloss", "calibration")}
    )
    assert 0.7 < shown["auc"] < 0.8  # The labels' own noise allows 0.79.
    assert shown["calibration"] == pytest.approx(1, abs=0.03)


def test_what_cannot_go_with_follow_is_refused(data, tmp_path):
    train = ["train", f"--job-dir={tmp_path / 'job'}", "--follow"]
    assert "--data" in refusal(*train)
    assert "No such file" in refusal(*train, f"--data={data}/typo")
    for flag in ["--epochs=2", f"--eval-data={data}", f"--export={tmp_path}/x.safetensors"]:
        assert "does not go with --follow" in refusal(*train, f"--data={data}", flag)
    assert "job.follow" in refusal(*train, f"--data={data}", "--", "true")


@pytest.mark.parametrize(("mode", "loaders"), [("sync", 0), ("async", 1)])
def test_a_script_counts_each_record_once(job, data, mode, loaders):
    def land(name, ids):
        (data / name).write_text("\n".join(map(str, ids)))

    flags = [f"--mode={mode}", "--workers=2", *COUNTER, str(loaders)]
    follow(job, data, *flags)
    land("0.txt", range(101))
    land("1.txt", [5, "five"])
    await_saved(job, 1)
    wait_for(lambda: following(job)["errors"], "the bad file")
    assert re.search(r"1\.txt: ValueError.*'five'", following(job)["errors"][0])
    assert (following(job)["scored_records"], following(job)["auc"]) == (101, 1)

    version = job.status()["version"]
    land("2.txt", range(101, 4003))
    wait_for(lambda: job.status()["version"] > version, "training")
    os.kill(job.nodes("worker")[0]["pid"], signal.SIGKILL)
    job.replace("ps")
    job.kill_master()
    await_saved(follow(job, data, *flags), 2)
    land("3.txt", [-1])
    assert job.result()["records"] == 4004
    with tk.open_checkpoint(job.folder) as reader:
        np.testing.assert_array_equal(reader.rows("counts", np.arange(-1, 4003)), 1)


def test_a_script_is_told_which_file_does_not_suit_it(job, data, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import json, pathlib, tensorkeep as tk\n"
        "job = tk.torch.Job()\n"
        "model = tk.torch.Embedding('t', 1)\n"
        "optimizer = job.optimizer(model, sparse=tk.SGD(lr=1.0))\n"
        "for batch in job.follow(lambda path: json.loads(pathlib.Path(path).read_text()), 4):\n"
        "    assert batch['id'].min() >= 0\n"
        "    model(batch['id']).sum().backward()\n"
        "    optimizer.step()\n"
    )
    for name, record in {"1": {"id": 1}, "2": {"ID": 2}, "3": {"id": 3}}.items():
        (data / f"{name}.json").write_text(json.dumps([record]))
    await_saved(follow(job, data, "--workers=1", "--", sys.executable, script), 2)
    assert re.search(r"2\.json: .*lacks 'id'", following(job)["errors"][0])
    (data / "4.json").write_text('[{"id": -1}]')
    log = job.folder / "logs/worker-0.log"
    wait_for(lambda: f"ended in a batch of {data}/4.json" in log.read_text(), "the file's name")


def test_the_guides_loop_from_a_file_to_a_score(tmp_path):
    guide = (ROOT / "docs/guides/follow.md").read_text()
    example = ROOT / "examples/files_to_scores.sh"
    assert f"```sh\n{example.read_text().split(chr(10) * 2, 1)[1]}```" in guide
    path = f"{Path(PROGRAM).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", example],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "PORT": str(free_port())},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    replies = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    before, after = (reply["outputs"][0]["data"][0] for reply in replies)
    assert before < 0.2 < 0.8 < after
    assert "ps-0 was killed" in done.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
