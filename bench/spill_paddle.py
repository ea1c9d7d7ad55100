"""Takes spill_bench's steps on Paddle's SSD table, with a server and a trainer on this machine.

python3 bench/spill_paddle.py [--most-rows N] [--rounds N]

Paddle's table has no budget: a row that is read stays in memory. So it starts with the likeliest
tenth of the rows there, and is left to grow. Its pushes are asynchronous, and it logs none.
"""

import argparse
import json
import multiprocessing
import os
import socket
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import numpy.typing as npt
import paddle
from paddle.distributed import fleet

Ids = npt.NDArray[np.int64]

# As in spill_bench.cc.
CRITEO_ROWS = (
    *(1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194),
    *(27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572),
)
IDS_IN_A_TABLE = 4096
EXPONENT = 1.05
DIM = 16

DATABASES = 4
STEPS_IN_A_ROUND = 30
LOAD_TEXT = 4  # A mode of load_one_table.


def keys_of(table: int, ranks: Ids) -> Ids:
    """Paddle has one SSD table in a process. The keys are scattered, and none is 0, its padding."""
    return ((ranks * len(CRITEO_ROWS) + table + 1) * 0x2545F4914F6CDD1D) & (2**63 - 1)


def mass(size: int) -> float:
    return float(1 - (size + 1) ** (1 - EXPONENT))


def write_model(folder: Path, sizes: list[int]) -> None:
    chances = [np.arange(1, size + 1) ** -EXPONENT / mass(size) for size in sizes]
    least_cached = np.quantile(np.concatenate(chances), 0.9)
    keys = np.concatenate([keys_of(table, np.arange(size)) for table, size in enumerate(sizes)])
    # A row that has not been seen for 2 days goes to disk.
    days = 2 * (np.concatenate(chances) < least_cached)
    weights_and_state = " 1" * 2 * DIM
    folder.mkdir(parents=True)
    for part in range(DATABASES):
        own = keys % DATABASES == part
        with (folder / f"part-000-{part:05}").open("w") as file:
            rows = zip(keys[own].tolist(), days[own].tolist(), strict=True)
            file.writelines(f"{key} 0 {unseen} 0 1 0{weights_and_state}\n" for key, unseen in rows)


def draw(random: np.random.Generator, sizes: list[int]) -> Ids:
    keys = []
    for table, size in enumerate(sizes):
        ranks = (1 - random.random(IDS_IN_A_TABLE) * mass(size)) ** (1 / (1 - EXPONENT)) - 1
        keys.append(keys_of(table, ranks.astype(np.int64).clip(max=size - 1)))
    return np.unique(np.concatenate(keys)).reshape(-1, 1)


def join(role: str) -> Any:
    """Builds the program, and returns its rows."""
    os.environ["TRAINING_ROLE"] = role
    paddle.enable_static()
    fleet.init()
    ids = paddle.static.data("ids", [-1, 1], "int64")
    # Only the kind of row that starts with its shows and its clicks can go to disk.
    rows = paddle.static.nn.sparse_embedding(ids, [2**63 - 1, 2 + DIM], param_attr="rows")
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    table = {
        "sparse_table_class": "DownpourSparseSSDTable",
        "sparse_shard_num": DATABASES,
        "sparse_embedx_dim": DIM - 1,
        "sparse_embedx_threshold": 0,
        "sparse_optimizer": "std_adagrad",
    }
    strategy.fleet_desc_configs = {"rows": table}
    loss = paddle.sum(rows) * paddle.static.create_parameter([1], "float32")
    fleet.distributed_optimizer(paddle.optimizer.SGD(0.01), strategy).minimize(loss)
    return rows


def serve() -> None:
    join("PSERVER")
    fleet.init_server()
    fleet.run_server()


def measure(sizes: list[int], rounds: int) -> float:
    write_model(Path("model/000"), sizes)
    rows = join("TRAINER")
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    fleet.load_one_table(0, "model", LOAD_TEXT)
    random = np.random.default_rng(1)
    (loaded,) = executor.run(feed={"ids": draw(random, sizes)}, fetch_list=[rows])
    if not (loaded[:, 2:] == 1).all():
        raise RuntimeError("the table does not have the model's rows")
    means = []
    for _ in range(rounds):
        batches = [draw(random, sizes) for _ in range(STEPS_IN_A_ROUND)]
        start = time.perf_counter()
        for ids in batches:
            executor.run(feed={"ids": ids})
        means.append(1000 * (time.perf_counter() - start) / len(batches))
    fleet.stop_worker()
    return median(means)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--most-rows", type=int, default=11_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    os.environ.update(
        PADDLE_PSERVERS_IP_PORT_LIST=f"{host}:{port}",
        POD_IP=host,
        PADDLE_PORT=str(port),
        PADDLE_TRAINERS_NUM="1",
        PADDLE_TRAINER_ID="0",
        PADDLE_WITH_GLOO="0",
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        server = multiprocessing.get_context("spawn").Process(target=serve, daemon=True)
        server.start()
        step_ms = measure([min(size, flags.most_rows) for size in CRITEO_ROWS], flags.rounds)
        server.kill()
        server.join()
    print(json.dumps({"paddle_ms": round(step_ms)}))


if __name__ == "__main__":
    main()
