"""Adds 1 to each of its records' rows, slowly until a file appears, and checks the sums."""

import sys
import time
from pathlib import Path

import numpy as np

import tensorkeep as tk
from tensorkeep._worker import Worker

RECORDS = 3000

worker = Worker()
table = worker.client.embedding_table(
    "counts", dim=1, optimizer=tk.SGD(lr=1), initializer=tk.Zeros()
)
stage = worker.train(RECORDS, 1, batches_per_task=10)
while (minibatch := stage.take()) is not None:
    try:
        worker.client.push(
            {table: (minibatch.indices, -np.ones((1, 1), np.float32))}, id=minibatch.push_id
        )
    except tk.Error as error:
        if not stage.is_done_already(minibatch, error):
            raise
    stage.finish(minibatch)
    if not Path(sys.argv[1]).exists():
        time.sleep(0.2)
assert (table.pull(np.arange(RECORDS)) == 1).all()
print("each once", flush=True)
