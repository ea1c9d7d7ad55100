import itertools
import os
import signal

import pytest
from jobs import wait_for

import tensorkeep as tk


def test_a_shard_that_leaves_without_a_log_takes_no_acknowledged_push_with_it(job):
    job.start("cluster", "--ps=2", "--mode=async", "--durability=none")
    client = tk.connect(job.status()["address"])
    table = client.embedding_table("t", 1, tk.SGD(lr=1.0), tk.Constant(0))
    acknowledged = 0
    with pytest.raises(tk.RolledBackError):
        for acknowledged in itertools.count():
            if acknowledged == 100:
                os.kill(job.pid("ps", 1), signal.SIGTERM)
            client.push({table: ([7], [[-1.0]])})
    wait_for(lambda: job.status()["state"] == "Running", "the shards")
    assert tk.connect(job.status()["address"]).version() in (acknowledged, acknowledged + 1)
