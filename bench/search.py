"""Times exact search beside faiss's IndexFlatIP, on the same rows and queries."""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

Search = Callable[[Any], tuple[Any, Any]]  # From queries to ids and scores.

K = 10
TURN_SECONDS = 0.3
REST_SECONDS = 0.1  # OpenMP's and TBB's threads spin for a while after their work.


@contextlib.contextmanager
def contenders(rows: Any, job: Path) -> Iterator[dict[str, Search]]:
    count, width = rows.shape
    index = faiss.IndexFlatIP(width)
    index.add(rows)

    def declare(address: str) -> tk.EmbeddingTable:
        return tk.connect(address).embedding_table("items", width, tk.Adagrad(lr=0.1))

    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(tk.LocalCluster(job_dir=job, durability="none"))
        client = tk.connect(cluster.address)
        live = client.embedding_table("items", width, tk.Adagrad(lr=0.1))
        for ids in np.array_split(np.arange(count), 16):
            client.push(assign={live: (ids, rows[ids])})
        client.checkpoint()
        command = [str(PROGRAM), "serve", "--job-dir", str(job), "--json"]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        stack.callback(server.terminate)
        assert server.stdout
        served = declare(json.loads(server.stdout.readline())["address"])
        saved = stack.enter_context(tk.open_checkpoint(job)).table("items")
        yield {
            "faiss": lambda queries: index.search(queries, K)[::-1],
            "open checkpoint": functools.partial(saved.search, k=K),
            "serve": functools.partial(served.search, k=K),
            "live job": functools.partial(live.search, k=K),
        }


def turn(search: Search, queries: Any) -> float:
    """The median seconds of a call."""
    time.sleep(REST_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        search(queries)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    random = np.random.default_rng(0)
    rows = random.standard_normal((flags.rows, flags.width), np.float32)
    print(f"faiss {faiss.__version__}, {faiss.omp_get_max_threads()} threads, top {K}")
    with tempfile.TemporaryDirectory() as folder, contenders(rows, Path(folder, "job")) as all_:
        for count in flags.queries:
            queries = random.standard_normal((count, flags.width), np.float32)
            _, expected = all_["faiss"](queries)
            for name, search in all_.items():
                ids, scores = search(queries)
                np.testing.assert_allclose(scores, expected, rtol=1e-5, err_msg=name)
                products = np.einsum("qkw,qw->qk", rows[ids], queries)
                np.testing.assert_allclose(products, expected, rtol=1e-5, err_msg=name)
            rounds = [
                {name: turn(search, queries) for name, search in all_.items()}
                for _ in range(flags.rounds)
            ]
            for name in all_:
                ms = 1e3 * statistics.median(times[name] for times in rounds)
                speed = statistics.median(times["faiss"] / times[name] for times in rounds)
                print(f"{count:5} queries  {name:16} {ms:8.1f} ms  {speed:5.2f} x faiss's speed")


if __name__ == "__main__":
    main()
