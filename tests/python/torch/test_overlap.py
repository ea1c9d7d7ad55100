"""What a step does in the background must not show in what a script sees."""

import time

import pytest
import torch

import tensorkeep as tk
from tensorkeep._pusher import Pusher


@pytest.fixture(params=[1, 2], ids=["only_worker", "one_of_two"])
def job(request, sync_cluster, monkeypatch):
    """The only worker of a job waits for its push in step(). One of several does not."""
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", str(request.param))
    with tk.torch.Job(sync_cluster.address) as joined:
        yield joined


class Counter(torch.nn.Module):
    """A step adds one to the dense weight, and to the row of each id that was looked up."""

    def __init__(self, job):
        super().__init__()
        self.rows = tk.torch.Embedding("rows", 1, initializer=tk.Zeros())
        self.steps = torch.nn.Parameter(torch.zeros(()))
        self.optimizer = job.optimizer(self, dense=tk.SGD(1.0), sparse=tk.SGD(1.0))

    def step(self, ids, scale=1.0):
        """Returns the rows as they were before it."""
        self.optimizer.zero_grad()
        rows = self.rows(ids)
        (-scale * (rows.sum() + self.steps)).backward()
        self.optimizer.step()
        return rows.flatten().tolist()


def pairs(job, count):
    return job.batches([torch.tensor([7, 100 + n]) for n in range(count)], 1, batches_per_step=1)


def test_ids_that_come_straight_from_the_batch_are_fetched_ahead(job, row_pulls):
    model = Counter(job)
    for step, batch in enumerate(pairs(job, 20)):
        assert model.steps.item() == step
        assert model.step(batch[:, 0]) == [step]
    assert len(row_pulls) == 1


def test_a_wrong_guess_changes_nothing(job):
    model = Counter(job)
    for step, batch in enumerate(pairs(job, 20)):
        if step % 3 == 2:
            batch[:, 1] = -1
            assert model.step(batch[:, 1]) == [step // 3]
        else:
            assert model.step(batch[:, 1]) == [0]
    assert model.rows.table.pull([-1, 100, 102]).flatten().tolist() == [6, 1, 0]
    assert model.rows.table.count_rows() == 15


def test_a_script_reads_its_own_step_at_once(job):
    model = Counter(job)
    for step, batch in enumerate(pairs(job, 10), start=1):
        model.step(batch[:, 0])
        assert model.rows.table.pull([7]) == step
        assert job.client.version() == step


def test_gradients_and_ids_may_be_overwritten_right_after_a_step(job):
    model = Counter(job)
    for batch in pairs(job, 20):
        model.step(batch[:, 0])
        batch.fill_(9)
        model.steps.grad.fill_(1000)
    assert model.rows.table.pull([7, 9]).flatten().tolist() == [20, 0]
    assert model.steps.item() == 20


def test_a_step_before_a_break_counts(job):
    model = Counter(job)
    for step, batch in enumerate(pairs(job, 10)):
        model.step(batch[:, 0])
        if step == 4:
            break
    assert model.rows.table.pull([7]) == 5


def test_a_push_that_fails_after_a_break_is_raised_and_leaves_its_slot_open(job, monkeypatch):
    def fail():
        raise tk.StateError("the push was lost")

    model = Counter(job)
    monkeypatch.setattr(Pusher, "start", lambda *_: fail)
    with pytest.raises(tk.StateError, match="lost"):
        for batch in pairs(job, 10):
            model.step(batch[:, 0])
            break
        next(pairs(job, 1))
    assert job.client.version() == 0


def test_a_worker_that_fails_gives_back_what_it_has_leased_ahead(sync_cluster):
    with pytest.raises(ZeroDivisionError), tk.torch.Job(sync_cluster.address) as failing:
        Counter(failing)
        for _ in pairs(failing, 3):
            raise ZeroDivisionError
    lease_ends = time.monotonic() + 4 * 60  # A little before it would run out by itself.
    with tk.torch.Job(sync_cluster.address) as job:
        model = Counter(job)
        assert [model.step(batch[:, 0]) for batch in pairs(job, 3)] == [[0], [1], [2]]
    assert time.monotonic() < lease_ends


def test_a_refused_gradient_is_raised_by_its_own_step(job):
    model = Counter(job)
    for step, batch in enumerate(pairs(job, 3)):
        with pytest.raises(tk.Error, match="NaN"):
            model.step(batch[:, 0], float("nan"))
        assert model.step(batch[:, 0]) == [step]
