"""A smooth model, so that runs which round differently still agree. Imported, and also run."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch import nn

import tensorkeep as tk
from tensorkeep.torch._all_reduce.group import GroupStage

RECORDS = [(torch.tensor([i % 37, 40 + i % 11]), torch.tensor([i % 3 - 1.0])) for i in range(150)]


def die_once(folder: Path | None, name: str) -> None:
    if folder is not None and (folder / name).exists():
        (folder / name).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def train(job: tk.torch.Job, all_reduce: str | None, deaths: Path | None = None) -> torch.Tensor:
    """The predictions after 2 epochs of 13 steps, whose last is short."""
    model = job.build(
        lambda: nn.Sequential(
            tk.torch.EmbeddingBag("items", 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1)
        )
    )
    optimizer = job.optimizer(
        model, dense=tk.Adam(0.01), sparse=tk.Adagrad(0.1), all_reduce=all_reduce
    )
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10, 0.5)
    for _ in range(2):
        for ids, label in job.batches(RECORDS, batch_size=4, batches_per_step=3, shuffle=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(ids), label).backward()
            optimizer.step()
            scheduler.step()
            die_once(deaths, f"pushed-{job.step}-{job.minibatch.index % 3}")
    return model(torch.stack([ids for ids, _ in RECORDS])).detach()


def main() -> None:
    folder = Path(sys.argv[1])
    commit = GroupStage._commit

    def commit_or_die(stage, task):
        die_once(folder, f"summed-{task.version}")
        commit(stage, task)
        die_once(folder, f"committed-{task.version}")

    # A step waits for company, so that a death before the last leaves a survivor.
    lead = GroupStage._lead

    def lead_in_company(stage):
        while stage._size < int(os.environ["TENSORKEEP_WORKERS"]):
            reply = stage._ask()
            if reply.regroup or reply.done:
                break
        return lead(stage)

    GroupStage._commit, GroupStage._lead = commit_or_die, lead_in_company
    torch.save(train(tk.torch.Job(), "gloo", folder), folder / f"{os.getpid()}.pt")


if __name__ == "__main__":
    main()
