"""Relies on steps of four minibatches, and on a scheduler that moves by itself."""

import torch

import tensorkeep as tk

with tk.torch.Job() as job:
    rows = tk.torch.Embedding("rows", 1, initializer=tk.Zeros())
    optimizer = job.optimizer(rows, sparse=tk.SGD(1.0))
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for ids in job.batches([0] * 32, 1):
        optimizer.zero_grad()
        (-rows(ids).sum()).backward()
        optimizer.step()
