"""Models for the tests of `load`. As a job's script, it trains them and saves what they give."""

import contextlib
import json
import subprocess
import time

import torch
from torch import nn

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

IDS = torch.tensor([[1, 2, 0], [3, 0, 0], [4, 5, 6], [19, 7, 1]])


class Mixed(nn.Module):
    """Has each kind of tensor that `prepare` stores in a way of its own."""

    def __init__(self, rows=20, width=4, bias=True):
        super().__init__()
        self.rows = nn.Embedding(rows, width, padding_idx=0)
        self.mean = nn.EmbeddingBag(20, 4, padding_idx=0)
        self.most = nn.EmbeddingBag(20, 4, mode="max")
        self.whole = nn.Embedding(20, 4)
        self.decoder = nn.Linear(4, 20, bias=bias)
        self.decoder.weight = self.whole.weight
        self.norm = nn.BatchNorm1d(4)
        self.dropout = nn.Dropout()
        self.empty = nn.Parameter(torch.empty(0))
        self.register_buffer("lowest", torch.full([2], torch.inf))
        self.register_buffer("hashes", torch.zeros(2, dtype=torch.int64))

    def forward(self, ids):
        x = self.rows(ids).sum(1) + self.mean(ids) + self.most(ids) + self.whole(ids[:, 0])
        return self.decoder(self.dropout(self.norm(x)))


def huge():
    return nn.Embedding(10**10, 4, padding_idx=0, device="meta")


@contextlib.contextmanager
def serving(job_dir, *flags):
    """Yields the process of a `serve`, and its address."""
    command = [PROGRAM, "serve", "--job-dir", job_dir, "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield server, json.loads(server.stdout.readline())["address"]
        finally:
            server.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def main():
    mixed, table = Mixed(), huge()
    nn.init.ones_(mixed.rows.weight[0])  # A padding row need not be zeros.
    optimizer = torch.optim.SGD([*mixed.parameters(), *table.parameters()], lr=0.1)
    tk.torch.prepare(mixed, table, optimizer)
    for _ in range(3):
        optimizer.zero_grad()
        (mixed(IDS).square().mean() + table(IDS).square().mean()).backward()
        optimizer.step()
    mixed.lowest[0], mixed.hashes[0] = 0.1, 2**62 + 1
    with torch.no_grad():
        outputs = mixed.eval()(IDS), table(IDS * 10**8)
    torch.save((mixed.state_dict(), *outputs), "expected.pt")


if __name__ == "__main__":
    main()
