"""A loaded model that follows its source."""

import contextlib
import gc
import multiprocessing
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from saved_models import serving, wait_until
from torch import nn

import tensorkeep as tk
from tensorkeep.torch._loading import snapshot

IDS = torch.arange(4)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = tk.torch.Embedding("rows", 1)
        self.scale = nn.Parameter(torch.zeros(1))
        self.register_buffer("shift", torch.zeros(1))
        self.midway = lambda: None

    def forward(self, ids):
        first = [self.scale + 0, self.rows(ids).view(-1)]
        self.midway()
        return torch.cat([*first, self.rows(ids).view(-1), self.shift, self.scale])


class Probe(nn.Module):
    """Returns its weights. Those of one version are all the same number."""

    def __init__(self):
        super().__init__()
        self.tower = Tower()

    def forward(self, ids):
        return self.tower(ids)

    def twice(self, features):
        ids = features.pop("ids")
        ids += 2
        return torch.cat([self.tower(ids), self.tower(ids)])


class Trainer:
    def __init__(self, address, offset=0):
        self.client, self._offset = tk.connect(address), offset
        self._rows = self.client.embedding_table("rows", 1, tk.SGD())
        names = "tower.scale", "tower.shift"
        self._dense = [self.client.dense_tensor(name, [0], tk.SGD()) for name in names]

    def save(self, tag=None):
        """Makes a checkpoint whose weights are all its version, plus the offset."""
        value = self.client.version() + 1 + self._offset
        values = {tensor: [value] for tensor in self._dense}
        self.client.push(assign={self._rows: (IDS, np.full((4, 1), value)), **values})
        return self.client.checkpoint(tag, move=tag is not None).version


def value_of(output):
    (value,) = set(output.tolist())
    return value


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def trainer(folder):
    """A job that keeps only its last checkpoint, and has made version 1."""
    with tk.LocalCluster(mode="sync", job_dir=folder, keep_checkpoints=1) as cluster:
        made = Trainer(cluster.address)
        made.save()
        yield made


@pytest.fixture
def address(trainer, folder):
    with serving(folder, "--follow") as (_, address):
        yield address


@pytest.fixture(params=["folder", "address"])
def source(request, trainer):
    return request.getfixturevalue(request.param)


def prune(trainer, folder, version):
    """Saves new versions until the job has removed that one."""
    wait_until(lambda: trainer.save() and not (folder / f"checkpoints/{version}").exists())


@contextlib.contextmanager
def held_midway(model, call):
    """Starts `call` on a thread, which stays in its first forward pass until the block ends."""
    reached, released = threading.Event(), threading.Event()

    def wait():
        model.tower.midway = lambda: None
        reached.set()
        assert released.wait(60)

    model.tower.midway = wait
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(lambda: (value_of(call()), tk.torch.last_version(model)))
        assert reached.wait(60)
        try:
            yield future
        finally:
            released.set()


def test_each_call_of_many_threads_sees_one_version_and_names_it(trainer, source):
    model, done = tk.torch.load(Probe(), source, follow=True), threading.Event()
    seen = {model: [0], model.tower: [0], lambda ids: model.twice({"ids": ids[:2] + 0}): [0]}

    def score(call):
        while not done.is_set():
            with torch.inference_mode():
                seen[call].append(value_of(call(IDS)))
            assert seen[call][-2] <= seen[call][-1] == tk.torch.last_version(model)

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(score, call) for call in seen]
        try:
            for _ in range(3):
                newest = max(trainer.save(), trainer.save())
                wait_until(
                    lambda v=newest: all(values[-1] == v for values in seen.values())
                    or any(thread.done() for thread in threads)
                )
        finally:
            done.set()
    for thread in threads:
        thread.result()
    assert [values[-1] for values in seen.values()] == [7, 7, 7]


def test_a_slow_call_keeps_its_version_and_holds_no_other_up(trainer, source):
    first = trainer.save("kept")
    model = tk.torch.load(Probe(), source, follow=True)
    wait_until(lambda: value_of(model(IDS)) == first)
    with held_midway(model, lambda: model.twice({"ids": torch.arange(2)})) as slow:
        second = trainer.save()
        wait_until(lambda: value_of(model(IDS)) == second)
    assert slow.result() == (first, first)


def test_a_call_whose_version_is_pruned_runs_again_on_its_inputs(trainer, folder, address):
    model = tk.torch.load(Probe(), address)
    with held_midway(model, lambda: model.twice({"ids": torch.arange(2)})) as slow:
        prune(trainer, folder, 1)
    value, version = slow.result()
    assert value == version > 1


def test_pinned_calls_see_one_version_or_raise(trainer, folder, address):
    on_disk, served = tk.torch.load(Probe(), folder, follow=True), tk.torch.load(Probe(), address)
    with tk.torch.pinned(on_disk) as version, tk.torch.pinned(served), ThreadPoolExecutor() as pool:
        second = trainer.save()
        for model in on_disk, served:
            wait_until(lambda m=model: value_of(pool.submit(m, IDS).result()) == second)
            assert value_of(model(IDS)) == value_of(model.tower.scale) == version == 1
    with tk.torch.pinned(served) as version:
        prune(trainer, folder, version)
        with pytest.raises(tk.NotFoundError):
            served(IDS)


def test_only_a_model_that_follows_moves_and_a_tag_can_be_followed(trainer, folder, address):
    first = trainer.save("best")
    fixed = [tk.torch.load(Probe(), folder), tk.torch.load(Probe(), address, first)]
    best = tk.torch.load(Probe(), folder, "best", follow=True).double()
    second = trainer.save("best")
    trainer.save()
    wait_until(lambda: value_of(best(IDS)) == second)
    assert {x.dtype for x in best.state_dict().values()} == {torch.float64}
    assert [value_of(model(IDS)) for model in fixed] == [first, first]


def test_calls_outlast_a_restart_of_the_server(trainer, folder):
    with serving(folder, "--follow") as (_, address):
        model, port = tk.torch.load(Probe(), address), address.rpartition(":")[2]
        impatient = tk.torch.load(Probe(), address, timeout=0.5)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(model, IDS)
        with pytest.raises(tk.UnavailableError):
            impatient(IDS)
        second = trainer.save()
        with serving(folder, "--follow", "--port", port):
            assert value_of(waiting.result()) in (1, second)
            third = trainer.save()
            wait_until(lambda: value_of(model(IDS)) == value_of(impatient(IDS)) == third)


@pytest.mark.parametrize("second_folder", ["job", "other"])
def test_another_job_at_the_same_version_is_not_mixed_in(tmp_path, second_folder):
    def make_job(name, offset):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        with tk.LocalCluster(mode="sync", job_dir=tmp_path / name) as cluster:
            assert Trainer(cluster.address, offset).save() == 1
        return tmp_path / name

    with serving(make_job("job", 0)) as (_, address):
        model, fixed = tk.torch.load(Probe(), address), tk.torch.load(Probe(), address, 1)
    with serving(make_job(second_folder, 100), "--port", address.rpartition(":")[2]):
        assert value_of(model(IDS)) == 101
        with pytest.raises((tk.NotFoundError, tk.RolledBackError)):
            fixed(IDS)


def test_it_follows_a_table_that_is_dropped_and_made_again(trainer, address):
    model = tk.torch.load(Probe(), address)
    trainer.client.drop_table("rows")
    second = Trainer(trainer.client.address).save()
    wait_until(lambda: value_of(model(IDS)) == second)


def test_a_version_that_is_pruned_during_the_load_is_passed_over(
    trainer, folder, address, monkeypatch
):
    def overtaken(*arguments):
        monkeypatch.undo()
        prune(trainer, folder, 1)
        return snapshot.read_dense(*arguments)

    monkeypatch.setattr(snapshot, "read_dense", overtaken)
    assert value_of(tk.torch.load(Probe(), address)(IDS)) > 1


def test_a_version_that_does_not_fit_is_passed_over_with_a_warning(trainer, folder, caplog):
    model = tk.torch.load(Probe(), folder, follow=True)
    trainer.client.drop_table("rows")
    trainer.client.push()
    trainer.client.checkpoint()
    wait_until(lambda: "has no 'rows'" in caplog.text)
    assert value_of(model(IDS)) == 1


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_layers_that_keep_their_weights_in_attributes_follow(job, tmp_path):
    def make():
        return nn.Sequential(nn.utils.weight_norm(nn.Linear(2, 2)), nn.LSTM(2, 2))

    trained, x = make(), torch.ones(3, 2)
    optimizer = job.optimizer(trained, dense=tk.SGD(lr=1))
    job.client.checkpoint()
    before = trained(x)[0]
    model = tk.torch.load(make(), tmp_path / "sync-job", follow=True)
    with tk.torch.pinned(model), ThreadPoolExecutor(1) as pool:
        before.sum().backward()
        optimizer.step()
        job.client.checkpoint()
        after = trained(x)[0]
        assert not torch.allclose(before, after)
        # Another thread's whole call, between the hook that computes the weight and its use.
        hook = model[0].register_forward_pre_hook(
            lambda *_: hook.remove()
            or wait_until(lambda: torch.allclose(pool.submit(model, x).result()[0], after))
        )
        torch.testing.assert_close(model(x)[0], before)


def test_a_forked_worker_follows_a_directory_and_refuses_a_server(trainer, folder, address):
    following, fixed = tk.torch.load(Probe(), folder, follow=True), tk.torch.load(Probe(), folder)
    served = [tk.torch.load(Probe(), address, follow=follow) for follow in (True, False)]
    context = multiprocessing.get_context("fork")
    began = context.Event()

    def work():
        assert value_of(following(IDS)) == 1
        began.set()
        wait_until(lambda: value_of(following(IDS)) == 2)
        assert value_of(fixed(IDS)) == 1
        for model in served:
            with pytest.raises(tk.StateError, match="--preload"):
                model(IDS)

    worker = context.Process(target=work, daemon=True)
    worker.start()
    assert began.wait(60)
    trainer.save()
    worker.join(60)
    assert worker.exitcode == 0
    wait_until(lambda: value_of(following(IDS)) == 2)


def test_a_dropped_model_frees_its_version_and_its_thread(trainer, folder):
    before = set(threading.enumerate())
    model = tk.torch.load(Probe(), folder, follow=True)
    (thread,) = set(threading.enumerate()) - before
    del model
    wait_until(lambda: gc.collect() >= 0 and not thread.is_alive())
    prune(trainer, folder, 1)
