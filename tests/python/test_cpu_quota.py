"""Under a real cgroup, which takes root and a machine with v1's CPU controller."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Prints how many threads a large push starts in its client, once small ones have been sent.
PUSHER = """
import os, sys, numpy as np, tensorkeep as tk
client = tk.connect(sys.argv[1])
table = client.embedding_table("t", 16, tk.SGD(lr=1))
client.push({table: ([1], np.ones((1, 16), np.float32))})
before = set(os.listdir("/proc/self/task"))
client.push({table: (np.arange(200_000), np.ones((200_000, 16), np.float32))})
started = set(os.listdir("/proc/self/task")) - before
own = open("/proc/self/comm").read()  # gRPC names its threads, and TBB does not.
def name(task):
    try:
        return open(f"/proc/self/task/{task}/comm").read()
    except OSError:
        return None
print(sum(name(task) == own for task in started))
"""


@pytest.fixture
def group():
    """A new cgroup below this process's own."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = [path for _, controllers, path in lines if "cpu" in controllers.split(",")]
    if not own or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs cgroup v1, and two cores")
    folder = Path(f"/sys/fs/cgroup/cpu{own[0]}") / f"tensorkeep-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    yield folder
    folder.rmdir()


def test_a_client_with_a_quota_of_one_cpu_starts_no_pool(cluster, group):
    (group / "cpu.cfs_quota_us").write_text((group / "cpu.cfs_period_us").read_text())
    command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
    command += [sys.executable, "-c", PUSHER, cluster.address]
    assert int(subprocess.check_output(command, timeout=300)) == 0
