"""Follows files of ids, one to a line, and adds 1 to the row of each. An id of -1 stops it."""

import sys
from pathlib import Path

import torch

import tensorkeep as tk


def read(path):
    return [int(line) for line in Path(path).read_text().split()]


job = tk.torch.Job()
model = tk.torch.Embedding("counts", 1, initializer=tk.Zeros())
optimizer = job.optimizer(model, sparse=tk.SGD(lr=1.0))
for ids in job.follow(read, batch_size=4, batches_per_step=1, num_workers=int(sys.argv[1])):
    optimizer.zero_grad()
    (-model(ids).sum()).backward()
    job.report_scores(torch.where(ids % 2 == 1, 2.0, -2.0), ids % 2)
    optimizer.step()
    if -1 in ids:
        job.stop()
