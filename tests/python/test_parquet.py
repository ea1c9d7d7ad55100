"""Parquet files, for the built-in models and as a data set."""

import csv
import datetime
import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import tensorkeep as tk

COUNT = 3000


@pytest.fixture(scope="module")
def clicks():
    """A click is likely if the tag t0 is there, or in the evening."""
    random = np.random.default_rng(0)
    tags = [[f"t{t}" for t in random.choice(8, random.integers(5), False)] for _ in range(COUNT)]
    start = datetime.datetime(2024, 3, 1)
    times = [start + datetime.timedelta(minutes=int(m)) for m in random.integers(0, 80000, COUNT)]
    likely = np.array([("t0" in t) or at.hour >= 18 for t, at in zip(tags, times, strict=True)])
    return pa.table(
        {
            "user_id": random.integers(2**62, 2**62 + 50, COUNT),
            "city": pa.array(
                random.choice(['Köln, "Dom"', "Oslo", None], COUNT)
            ).dictionary_encode(),
            "price": pa.array(random.integers(1, 9999, COUNT) / 100, pa.float32()),
            "new": random.random(COUNT) < 0.5,
            "tags": tags,
            "at": times,
            "label": (random.random(COUNT) < np.where(likely, 0.95, 0.05)).astype(np.int8),
        }
    )


def run(program, *words, python=sys.executable):
    environment = os.environ | {"TENSORKEEP_PYTHON": str(python)}
    return subprocess.run([program, *words], env=environment, capture_output=True, text=True)


def train(program, data, job_dir):
    done = run(
        program, "train", "--data", data, "--eval-data", data, "--job-dir", job_dir, "--json"
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result["model_digest"], result["metrics"]["auc"]


def test_a_table_trains_the_same_model_as_csv_and_as_parquet(program, clicks, tmp_path):
    with (tmp_path / "clicks.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, clicks.column_names)
        writer.writeheader()
        for row in clicks.to_pylist():
            writer.writerow(row | {"tags": "|".join(row["tags"]), "price": round(row["price"], 2)})
    pq.write_table(clicks, tmp_path / "clicks.parquet", row_group_size=700)
    (tmp_path / "spark").mkdir()
    (tmp_path / "spark/_SUCCESS").touch()
    for part, (start, count) in enumerate([(0, 1000), (1000, 0), (1000, 2000)]):
        path = tmp_path / f"spark/part-{part}.snappy.parquet"
        pq.write_table(clicks.slice(start, count), path, use_deprecated_int96_timestamps=True)

    digest, auc = train(program, tmp_path / "clicks.csv", tmp_path / "a")
    assert auc > 0.9
    assert train(program, tmp_path / "clicks.parquet", tmp_path / "b") == (digest, auc)
    assert train(program, tmp_path / "spark", tmp_path / "c") == (digest, auc)


def test_folders_of_a_partition_are_a_column(program, clicks, tmp_path):
    pq.write_to_dataset(clicks, tmp_path / "data", partition_cols=["label"])
    assert train(program, tmp_path / "data", tmp_path / "job")[1] > 0.9


def test_every_row_gets_a_score_and_a_struct_gives_its_fields(program, tmp_path):
    places = [{"city": "Oslo", "floor": 1}, {"city": "Total", "floor": 2}]
    pq.write_table(pa.table({"label": [1, 0], "place": places}), tmp_path / "train")
    train(program, tmp_path / "train", tmp_path / "job")
    pq.write_table(pa.table({"place": [None, *places, None]}), tmp_path / "new")
    done = run(program, "predict", "--job-dir", tmp_path / "job", "--data", tmp_path / "new")
    nothing, oslo, total, nothing_again = map(float, done.stdout.split())
    assert oslo > nothing == nothing_again > total


def test_ids_that_were_kept_as_32_bit_floats_are_refused(program, tmp_path):
    ids = np.arange(20_000_000, 20_000_100).astype(np.float32)
    pq.write_table(pa.table({"label": [0, 1] * 50, "user_id": ids}), tmp_path / "data")
    done = run(program, "train", "--data", tmp_path / "data", "--temporary")
    assert done.returncode == 2
    assert "has rounded" in done.stderr


def test_a_duration_is_its_seconds(program, tmp_path):
    seconds = np.arange(700, 2000, 13)
    for name, spent in ("a", seconds), ("b", (seconds * 10**9).astype("timedelta64[ns]")):
        pq.write_table(pa.table({"label": seconds > 1200, "spent": spent}), tmp_path / name)
    assert train(program, tmp_path / "a", tmp_path / "c") == train(
        program, tmp_path / "b", tmp_path / "d"
    )


def test_errors_say_what_to_install_or_which_file_is_damaged(program, clicks, tmp_path):
    path = tmp_path / "clicks.parquet"
    pq.write_table(clicks, path)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    for python, advice in ("bare/bin/python", "pip install pyarrow"), ("none", "install Python"):
        done = run(program, "train", "--data", path, "--temporary", python=tmp_path / python)
        assert done.returncode == 2
        assert advice in done.stderr
    path.write_bytes(path.read_bytes()[:-100])
    done = run(program, "train", "--data", path, "--temporary")
    assert done.returncode == 2
    assert f"{path}: Arrow cannot read it as Parquet" in done.stderr


def test_the_data_set_has_each_row_of_files_and_folders(clicks, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=2").mkdir()
    (tmp_path / "_SUCCESS").touch()
    pq.write_table(clicks[:1000], tmp_path / "day=1/part-0", row_group_size=300)
    pq.write_table(clicks[1000:], tmp_path / "day=2/part-0")
    expected = [row | {"day": "12"[at >= 1000]} for at, row in enumerate(clicks.to_pylist())]
    data = tk.torch.Parquet(tmp_path)
    assert data.__getitems__(range(len(data))) == expected
    assert pickle.loads(pickle.dumps(data))[2999] == expected[2999]

    chosen = tk.torch.Parquet([tmp_path / "day=1"], ["user_id", "day"])
    batch = next(iter(torch.utils.data.DataLoader(chosen, 400, num_workers=1)))
    assert batch["user_id"].tolist() == clicks["user_id"][:400].to_pylist()
    assert list(batch) == ["user_id", "day"]
    with pytest.raises(tk.InvalidArgumentError, match="no column 'item'"):
        tk.torch.Parquet(tmp_path, ["item"])
