import concurrent.futures
import itertools
import os
import shutil
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from jobs import Job, wait_for
from workloads import TRAINING, Pusher, calm_digest, calm_training_digest

import tensorkeep as tk


def connect(job, **options):
    return tk.connect(job.status()["address"], timeout=100, **options)


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor() as threads:
        yield threads


@pytest.mark.parametrize("standbys", [0, 1])
def test_training_ends_on_the_digest_of_a_calm_run(job, standbys):
    job.start("train", "--ps=2", f"--standbys={standbys}", "--eval-every=100", *TRAINING)
    job.scale(3)
    job.scale(1)
    assert job.result()["model_digest"] == calm_training_digest()
    assert "RolledBack" not in job.reasons()


def test_async_training_counts_each_minibatch_once(job):
    job.start("train", "--mode=async", "--epochs=4")
    job.scale(3)
    job.scale(2)
    assert job.result()["version"] == 4 * 782


def test_a_pytorch_script_ends_on_the_digest_of_a_calm_run(job, tmp_path):
    script, brake = tmp_path / "train.py", tmp_path / "brake"
    script.write_text(
        textwrap.dedent(f"""
        import os, time, torch, tensorkeep as tk
        torch.manual_seed(0)
        table = torch.nn.EmbeddingBag(5000, 8, sparse=True)
        model = torch.nn.Sequential(table, torch.nn.Linear(8, 1))
        data = torch.utils.data.TensorDataset(torch.randint(5000, (16000, 3)), torch.rand(16000, 1))
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
        loader = torch.utils.data.DataLoader(data, 16)
        model, optimizer, loader = tk.torch.prepare(model, optimizer, loader)
        for ids, target in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(ids), target).backward()
            optimizer.step()
            if os.path.exists({str(brake)!r}):
                time.sleep(0.1)
        """)
    )
    brake.touch()
    job.start("train", "--", sys.executable, script)
    for shards in (3, 2):
        version = job.status()["version"]
        wait_for(lambda before=version: job.status()["version"] > before + 1, "a step")
        job.scale(shards)
    brake.unlink()
    with Job(tmp_path / "calm").start("train", "--", sys.executable, script) as calm:
        assert job.result()["model_digest"] == calm.result()["model_digest"]


@pytest.mark.parametrize(
    ("mode", "transfer", "durability"),
    [("sync", "float32", "process"), ("async", "bfloat16", "process"), ("sync", "float16", "none")],
)
def test_a_client_pushes_through_moves_and_gets_the_bits_of_a_calm_run(
    job, pool, mode, transfer, durability
):
    job.start("cluster", f"--mode={mode}", f"--durability={durability}")
    pusher = Pusher(connect(job, transfer=transfer))
    moves = pool.submit(lambda: [job.scale(shards) for shards in (3, 2, 1, 4)])
    pusher.push(itertools.takewhile(lambda _: not moves.done(), itertools.count()))
    moves.result()
    steps = pusher.client.version()
    assert pusher.client.shard_count == 4
    assert pusher.client.model_digest() == calm_digest(steps, mode, transfer=transfer)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_push_that_was_encoded_for_the_old_shards_is_routed_again(job, mode):
    job.start("cluster", "--ps=2", f"--mode={mode}")
    pusher = Pusher(connect(job))
    for turn, shards in enumerate((3, 1, 2)):
        job.scale(shards)
        pusher.push(range(4 * turn, 4 * turn + 4))
    assert pusher.client.model_digest() == calm_digest(12, mode)


def test_a_repeat_is_known_on_the_new_shards(job):
    job.start("cluster", "--ps=2", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.client.push(**pusher.update(0), id=tk.Slot(0))
    job.scale(3)
    successor = Pusher(connect(job))
    assert successor.client.push(**successor.update(0), id=tk.Slot(0)) == 1
    with pytest.raises(tk.SlotTakenError):
        successor.client.push(**successor.update(1), id=tk.Slot(0))


def test_the_cut_waits_for_the_step_that_is_under_way(job, pool):
    job.start("cluster", "--ps=2", "--mode=sync")
    client = connect(job)
    table = client.embedding_table("t", 1, tk.SGD(lr=1.0))
    client.push({table: ([7], [[-1.0]])}, id=tk.Slot(0))
    client.push({table: ([7], [[-2.0]])}, id=tk.Slot(1, 0, 2))
    move = pool.submit(job.scale, 3)
    wait_for(lambda: job.status().get("move", {}).get("rows_moved") == 1, "the copy")
    assert "moving   from 2 to 3 shards: 1 of 1 row" in job.command("status").stdout
    client.push({table: ([7], [[-4.0]])}, id=tk.Slot(1, 1, 2))
    move.result()
    assert client.pull({table: [7]}, version=2)[table] == [[4.0]]


def test_old_versions_drops_and_empty_tables_outlast_a_move(job):
    job.start("cluster", "--ps=3", "--mode=sync")
    pusher = Pusher(connect(job))
    client = pusher.client
    pusher.push(range(5))
    client.checkpoint()
    pusher.push(range(5, 10))
    client.drop_table("plain")
    again = client.embedding_table("plain", 2, tk.SGD(lr=1.0), tk.Constant(3))
    job.scale(2)
    assert client.model_digest(version=5) == calm_digest(5, "sync")
    assert client.pull({again: [1]})[again].tolist() == [[3, 3]]
    with pytest.raises(tk.Error, match="dropped"):
        client.pull({pusher.table: [1]})


def test_a_read_of_the_model_goes_on_through_a_move(job):
    job.start("cluster", "--ps=2", "--mode=sync")
    client = connect(job)
    table = client.embedding_table("wide", 256, tk.SGD(lr=1.0))
    ids = np.arange(60_000)
    client.push(assign={table: (ids, np.repeat(ids.astype(np.float32), 256).reshape(-1, 256))})
    seen = []
    for rows in table.scan():
        if not seen:
            job.scale(3)
        np.testing.assert_array_equal(rows.weights[:, -1], rows.ids)
        seen.append(rows.ids)
    np.testing.assert_array_equal(np.sort(np.concatenate(seen)), ids)


@pytest.mark.parametrize("victim", ["ps", "incoming"])
def test_a_move_starts_again_if_a_shard_dies(job, pool, victim):
    job.start("cluster", "--ps=2", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.push(range(6))
    pusher.client.push(id=tk.Slot(6, 0, 2, records=0))  # Holds the cut back.
    move = pool.submit(job.scale, 3)
    wait_for(lambda: job.status().get("move", {}).get("rows_moved"), "the copy")
    job.replace(victim, 1)
    pusher.client.push(**pusher.update(6), id=tk.Slot(6, 1, 2))
    move.result()
    assert "MoveRestarted" in job.reasons()
    assert pusher.client.model_digest() == calm_digest(7, "sync")


def test_the_new_shards_recover_from_their_logs_and_the_same_command_keeps_them(job):
    job.start("cluster", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.push(range(5))
    pusher.client.checkpoint()
    pusher.push(range(5, 10))
    job.scale(3)
    job.replace("ps", 2)
    pusher.push(range(10, 15))
    job.kill_master()
    job.start("cluster", "--mode=sync")
    pusher.push(range(15, 20))
    assert len(job.nodes("ps")) == 3
    assert pusher.client.model_digest() == calm_digest(20, "sync")

    restored = job.folder.with_name("restored")
    assert job.command("checkpoint", "restore", "--version=12", f"--to={restored}").returncode == 0
    with tk.LocalCluster(mode="sync", job_dir=restored) as cluster:
        assert tk.connect(cluster.address).model_digest() == calm_digest(12, "sync")

    job.kill_master()
    job.start("cluster", "--mode=sync", "--ps=2")
    assert len(job.nodes("ps")) == 2
    assert connect(job).model_digest() == calm_digest(20, "sync")
    assert "RolledBack" not in job.reasons()


def test_a_master_that_dies_in_mid_move_leaves_the_old_shards(job):
    job.start("cluster", "--ps=2", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.push(range(6))
    pusher.client.push(id=tk.Slot(6, 0, 2, records=0))
    command = [tk._cluster.PROGRAM, "scale", f"--job-dir={job.folder}", "--ps=3"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scaling:
        wait_for(lambda: job.status().get("move", {}).get("rows_moved"), "the copy")
        job.kill_master()
        assert "no job is running" in scaling.communicate(timeout=60)[1]
    job.start("cluster", "--ps=2", "--mode=sync")
    pusher.client.push(**pusher.update(6), id=tk.Slot(6, 1, 2))
    assert len(job.nodes("ps")) == 2
    assert pusher.client.model_digest() == calm_digest(7, "sync")


def test_a_shard_that_is_short_of_memory_names_the_command_which_then_helps(job):
    job.start("cluster", "--mode=async", "--memory-budget=96MiB")
    client = connect(job)
    table = client.embedding_table("t", 64, tk.SGD(lr=1.0))
    ones = np.ones((2000, 64), np.float32)

    def grow(first):
        client.push({table: (np.arange(first, first + 2000), ones)})

    with pytest.raises(tk.ResourceExhaustedError, match="tensorkeep scale --ps N"):
        for rows in itertools.count(0, 2000):
            grow(rows)
    job.scale(4)
    for first in range(rows, 2 * rows, 2000):
        grow(first)

    refused = job.command("scale", "--ps=1")
    assert refused.returncode == 1
    assert "has not moved to 1 shard" in refused.stderr
    assert "short of memory" in refused.stderr
    grow(2 * rows)
    assert table.count_rows() == 2 * rows + 2000


def test_a_stop_in_mid_move_saves_the_job(job, pool):
    job.start("cluster", "--ps=2", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.push(range(6))
    pusher.client.push(id=tk.Slot(6, 0, 2, records=0))
    move = pool.submit(job.command, "scale", "--ps=3")
    wait_for(lambda: job.status().get("move", {}).get("rows_moved"), "the copy")
    os.kill(job.pid("master"), signal.SIGINT)
    assert "the job is ending" in move.result().stderr
    job.result()
    assert tk.open_checkpoint(job.folder).version == 6
    assert sorted(path.name for path in (job.folder / "shards").iterdir()) == ["0", "1"]


def test_a_moved_job_needs_the_source_of_its_first_weights_no_more(job):
    source = Job(job.folder.with_name("source"))
    assert source.command("train", "--epochs=1").returncode == 0
    job.start("train", f"--init-from={source.folder}", "--epochs=10000")
    wait_for(lambda: job.status()["version"] > 0, "a step")
    job.scale(2)
    shutil.rmtree(source.folder)
    job.scale(1)
    job.replace("ps")
    wait_for(lambda: "ShardRecovered" in job.reasons(), "its recovery")
    assert "RolledBack" not in job.reasons()


def test_a_switch_that_cannot_be_stored_fails_the_command_and_loses_nothing(job):
    job.start("cluster", "--mode=sync")
    Pusher(connect(job)).push(range(5))
    (job.folder / "incarnation.tmp").mkdir()
    done = job.command("scale", "--ps=2")
    assert done.returncode == 1
    assert "cannot store the job's new shards" in done.stderr
    job.kill_master()
    (job.folder / "incarnation.tmp").rmdir()
    job.start("cluster", "--mode=sync")
    assert connect(job).model_digest() == calm_digest(5, "sync")


def test_a_move_starts_again_without_an_incoming_shard_that_froze(job, pool):
    job.start("cluster", "--mode=sync", "--heartbeat-timeout=100")
    client = tk.connect(job.status()["address"], timeout=20)
    table = client.embedding_table("wide", 1024, tk.SGD(lr=1.0))
    update = {table: (np.arange(3000), np.ones((3000, 1024), np.float32))}  # More than may wait.
    client.push(update, id=tk.Slot(0))
    client.push(id=tk.Slot(1, 0, 2, records=0))  # Holds the cut back.
    move = pool.submit(job.scale, 2)
    wait_for(lambda: job.status().get("move", {}).get("rows_moved") == 3000, "the copy")
    os.kill(job.pid("incoming"), signal.SIGSTOP)
    client.push(update, id=tk.Slot(1, 1, 2))
    for step in range(2, 5):
        client.push(update, id=tk.Slot(step))
    move.result()
    np.testing.assert_array_equal(client.pull({table: [0, 2999]})[table][:, 0] < -4.5, True)


def test_a_job_that_is_stopped_while_a_checkpoint_waits_for_a_move_ends(job, pool):
    job.start("cluster", "--mode=sync")
    pusher = Pusher(connect(job))
    pusher.push(range(3))
    pusher.client.push(id=tk.Slot(3, 0, 2, records=0))
    move = pool.submit(job.command, "scale", "--ps=2")
    wait_for(lambda: job.status().get("move", {}).get("rows_moved"), "the copy")
    os.kill(job.pid("ps"), signal.SIGTERM)  # It asks for a checkpoint.
    wait_for(lambda: "Preempted" in job.reasons(), "the notice")
    os.kill(job.pid("master"), signal.SIGINT)
    job.result()
    move.result()
    assert tk.open_checkpoint(job.folder).version == 3
