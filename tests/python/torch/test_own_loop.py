"""`optimizer.step()` in a loop of the script's own, beside other writers."""

import torch

import tensorkeep as tk


def stepper(job):
    """A function that adds so much to row 0, and its table."""
    rows = tk.torch.Embedding("rows", 1, initializer=tk.Zeros())
    optimizer = job.optimizer(rows, sparse=tk.SGD(1.0))

    def add(amount):
        optimizer.zero_grad()
        (-amount * rows(torch.tensor(0))).backward()
        optimizer.step()

    return add, rows.table


def test_a_step_whose_version_another_writer_has_ended_still_counts(job):
    add, table = stepper(job)
    job.client.push({table: ([0], [[-100]])})
    add(1)
    assert table.pull([0]) == 101


def test_a_rank_whose_slot_its_predecessor_filled_keeps_pace_and_loses_nothing(job, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    add, table = stepper(job)
    job.client.push({table: ([0], [[-100]])}, id=tk.Slot(0, 0, 2))
    for step, total in ((0, 100), (1, 111)):
        job.client.push(id=tk.Slot(step, 1, 2, records=0))
        add(10**step)
        assert job.step == step + 1
        assert table.pull([0]) == total
