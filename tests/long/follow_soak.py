"""Follows files of ever new ids while a server scores, and fails if memory, files or disk grow.

The peaks of the last quarter must be within 5% of the third's. It also prints how long a file takes
from landing to being in the server's answers.
"""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from soak import all_running, measure, status

from tensorkeep._cluster import PROGRAM

RECORDS = 4096
STEPS_IN_A_FILE = 4
TRAIN = """train --follow --model fm --ps 2 --workers 1 --label y --evict-after 200
    --keep-checkpoints 3"""


def land(path):
    rows = (f"{i % 2},u{random.getrandbits(60)},a{random.randrange(99)}" for i in range(RECORDS))
    path.write_text("y,user,ad\n" + "\n".join(rows))


def served_version(server):
    columns = {"user": f"u{random.getrandbits(60)}", "ad": "a1"}
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [value]}
        for name, value in columns.items()
    ]
    server.request("POST", "/v2/models/model/infer", json.dumps({"inputs": inputs}))
    reply = json.load(server.getresponse())
    return int(reply["model_version"])


def churn(job, data, server, pids, seconds):
    quarters = [{} for _ in range(4)]
    waits, requests = [], 0
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        files = len(waits) + 2
        land(data / f"{files}.csv")
        landed = time.monotonic()
        while served_version(server) < files * STEPS_IN_A_FILE:
            assert time.monotonic() < landed + 60, "the file was never served"
            requests += 1
            time.sleep(0.02)
        waits.append(time.monotonic() - landed)
        (data / f"{files - 1}.csv").unlink()
        peaks = quarters[int(4 * elapsed / seconds)]
        for name, value in measure(job, pids).items():
            peaks[name] = max(peaks.get(name, 0), round(value, 1))
    return {
        "quarters": quarters,
        "last_to_third": {
            name: round(peak / quarters[2][name], 3) for name, peak in quarters[3].items()
        },
        "files": len(waits),
        "requests": requests,
        "median_wait": round(statistics.median(waits), 2),
        "longest_wait": round(max(waits), 2),
    }


def soak(job, data, seconds):
    data.mkdir()
    land(data / "1.csv")
    train = [PROGRAM, *TRAIN.split(), "--job-dir", job, "--data", data]
    serve = [PROGRAM, "serve", "--job-dir", job, "--follow", "--http-port=0", "--json"]
    with subprocess.Popen(train, stderr=subprocess.DEVNULL) as master:
        try:
            while not (all_running(started := status(job)) and started["following"]["files_saved"]):
                assert master.poll() is None
                time.sleep(0.2)
            with subprocess.Popen(
                serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as server:
                try:
                    address = json.loads(server.stdout.readline())["http_address"]
                    pids = [server.pid, *(node["pid"] for node in started["nodes"])]
                    result = churn(job, data, http.client.HTTPConnection(address), pids, seconds)
                finally:
                    server.terminate()
            return {**result, "rows": sum(node.get("rows", 0) for node in status(job)["nodes"])}
        finally:
            master.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder, "job"), Path(folder, "data"), 60 * parser.parse_args().minutes)
    print(json.dumps(result))
    return 0 if max(result["last_to_third"].values()) <= 1.05 else 1


if __name__ == "__main__":
    sys.exit(main())
