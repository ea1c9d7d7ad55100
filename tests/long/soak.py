"""Runs a job under endless new ids, and fails if its memory, open files or disk keep growing.

A built-in model trains, with checkpoints and evaluations. Beside it clients push to a table that
admits and evicts, and are killed. The peaks of the last quarter must be within 5% of the third's.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

RETENTION = tk.Retention(admit_after=2, evict_after=20_000, max_rows=2**19, max_counters=2**19)
TRAIN = """train --mode async --model fm --ps 2 --workers 1 --epochs 100000 --batch-size 1024
    --eval-every 1500 --checkpoint-every 1000 --keep-checkpoints 3"""
CLIENTS = 2
BATCH = 2048


def declare(client):
    return client.embedding_table("endless", 16, tk.Adagrad(lr=0.1), retention=RETENTION)


def push_for_ever(address):
    """Of each push's ids a third are new and never return, and the rest come twice."""
    client = tk.connect(address)
    table = declare(client)
    generator = np.random.default_rng()
    earlier = generator.integers(2**62, size=BATCH)
    while True:
        new, once = generator.integers(2**62, size=(2, BATCH))
        ids = np.concatenate([earlier, new, once])
        client.push({table: (ids, table.pull(ids) + 1)})
        earlier = new
        time.sleep(0.1)


def status(job):
    done = subprocess.run([PROGRAM, "status", "--job-dir", job, "--json"], capture_output=True)
    return json.loads(done.stdout) if done.returncode == 0 else {}


def all_running(state):
    """The master, both shards and the worker."""
    return [node["state"] for node in state.get("nodes", []) if node["pid"]] == ["Running"] * 4


def disk_bytes(job):
    sizes = {}
    for folder, _, names in os.walk(job):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                info = Path(folder, name).stat()
                sizes[info.st_ino] = info.st_blocks * 512
    return sum(sizes.values())


def measure(job, pids):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return {
        "memory_mib": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "open_files": sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids),
        "disk_mib": disk_bytes(job) / 2**20,
    }


def churn(job, started, seconds):
    """Returns each quarter's peaks, and how many clients were killed."""
    pids = [node["pid"] for node in started["nodes"]]
    quarters = [{} for _ in range(4)]
    clients, killed = {}, 0
    start = time.monotonic()
    try:
        while (elapsed := time.monotonic() - start) < seconds:
            while len(clients) < CLIENTS:
                command = [sys.executable, __file__, "--push-to", started["address"]]
                clients[subprocess.Popen(command)] = elapsed + random.uniform(4, 12)
            for client in [client for client, end in clients.items() if end < elapsed]:
                assert client.poll() is None, "a client failed"
                client.kill()
                client.wait()
                del clients[client]
                killed += 1
            peaks = quarters[int(4 * elapsed / seconds)]
            for name, value in measure(job, pids).items():
                peaks[name] = max(peaks.get(name, 0), round(value))
            time.sleep(0.05)
    finally:
        for client in clients:
            client.kill()
    return quarters, killed


def soak(job, seconds):
    with subprocess.Popen([PROGRAM, *TRAIN.split(), "--job-dir", job]) as master:
        try:
            while not all_running(started := status(job)):
                assert master.poll() is None
                time.sleep(0.2)
            quarters, killed = churn(job, started, seconds)
            ended = status(job)
            with tk.connect(ended["address"]) as client:
                rows = declare(client).count_rows()
        finally:
            master.terminate()
    assert [node["restarts"] for node in ended["nodes"]] == [0] * 4
    return {
        "quarters": quarters,
        "last_to_third": {
            name: round(peak / quarters[2][name], 3) for name, peak in quarters[3].items()
        },
        "version": ended["version"],
        "rows": rows,
        "clients_killed": killed,
        "evaluations": (job / "metrics.jsonl").read_text().count('"eval"'),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--push-to", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.push_to:
        push_for_ever(flags.push_to)
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder), 60 * flags.minutes)
    print(json.dumps(result))
    return 0 if max(result["last_to_third"].values()) <= 1.05 else 1


if __name__ == "__main__":
    sys.exit(main())
