"""`--data s3://BUCKET/KEY` gives what the same files give on a disk."""

import gzip
import io
import json
import random
import subprocess
import sys

import pyarrow.csv
import pyarrow.parquet
import pytest

import tensorkeep as tk


def command(program, *words):
    return subprocess.run([program, *map(str, words)], capture_output=True, text=True, timeout=240)


def train(program, *flags):
    done = command(program, "train", "--label", "y", "--epochs", 1, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def clicks(seed):
    draw = random.Random(seed).randrange
    return ("y,user\n" + "".join(f"{draw(2)},u{draw(50)}\n" for _ in range(300))).encode()


def parquet(text):
    packed = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(text)), packed)
    return packed.getvalue()


@pytest.fixture
def store(url, objects, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKEEP_PYTHON", sys.executable)

    def put(name, contents):
        with objects.open_output_stream(f"{url[5:]}/{name}", compression=None) as file:
            file.write(contents)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)

    return put


@pytest.mark.parametrize(
    ("pattern", "records"),
    [
        ("text", 900),
        ("text/a.csv", 300),
        ("t*/[ab].csv*", 600),
        ("table/", 600),
        ("text/{more,a.csv}", 600),
        ("odd[1]", 300),
    ],
)
def test_folders_globs_and_formats(program, url, store, tmp_path, pattern, records):
    store("text/a.csv", clicks(1))
    store("text/b.csv.gz", gzip.compress(clicks(2)))
    store("text/more/c.csv", clicks(3))
    store("text/_SUCCESS", b"not data")
    store("odd[1]/a.csv", clicks(4))
    store("odd1/a.csv", clicks(5))
    for day in (1, 2):
        store(f"table/day=d{day}/part.parquet", parquet(clicks(day)))
    remote = train(program, "--temporary", "--data", f"{url}/{pattern}")
    local = train(program, "--temporary", "--data", tmp_path / pattern)
    assert (remote["records"], remote["model_digest"]) == (records, local["model_digest"])


def test_a_job_remembers_its_evaluation_data(program, url, store, tmp_path):
    store("a.csv", clicks(1))
    job = ["--job-dir", tmp_path / "job"]
    trained = train(program, *job, "--data", f"{url}/a.csv", "--eval-data", f"{url}/a.csv")
    scored = command(program, "evaluate", *job, "--json")
    assert json.loads(scored.stdout)["metrics"] == trained["metrics"], scored.stderr


def test_errors_name_the_object(program, url, store, monkeypatch):
    store("bad.csv", clicks(1) + b"1,u1,extra\n")
    for name, cause in [("none*.csv", "no such data files"), ("bad.csv", "302")]:
        done = command(program, "train", "--temporary", "--label", "y", "--data", f"{url}/{name}")
        assert done.returncode == 2
        assert f"{url}/{name}" in done.stderr
        assert cause in done.stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    refused = command(program, "train", "--temporary", "--data", f"{url}/bad.csv")
    assert refused.returncode == 2
    assert "check the AWS_* key" in refused.stderr


def test_an_object_takes_two_requests(program, url, store, proxy):
    for part in range(20):
        store(f"day={part}/part.csv", clicks(part))
    assert train(program, "--temporary", "--data", url)["records"] == 6000
    assert len(proxy.calls) == 1 + 2 * 20


def test_the_best_tag_reaches_the_bucket(program, url, store, tmp_path):
    store("a.csv", clicks(1))
    data = ["--data", tmp_path / "a.csv", "--eval-data", tmp_path / "a.csv", "--patience", 2]
    train(program, "--job-dir", tmp_path / "job", "--checkpoint-dir", f"{url}/model", *data)
    scored = command(program, "evaluate", "--checkpoint-dir", f"{url}/model", "--version", "best")
    assert scored.returncode == 0, scored.stderr


def test_a_script_reads_parquet_from_a_bucket(url, store, seaweed, tmp_path, monkeypatch):
    torch = pytest.importorskip("tensorkeep.torch")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{seaweed[0]}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    for day in (1, 2):
        store(f"table/day=d{day}/part.parquet", parquet(clicks(day)))
    store("table/_SUCCESS", b"not data")
    remote, local = torch.Parquet(f"{url}/table/"), torch.Parquet(tmp_path / "table")
    assert remote.__getitems__(range(600)) == local.__getitems__(range(600))
    assert remote[599]["day"] == "d2"


def test_a_job_follows_a_prefix(program, url, store, objects, tmp_path):
    def run(data, folder, after_first=lambda: None):
        words = [
            "train",
            "--label=y",
            "--follow",
            f"--data={data}",
            f"--job-dir={tmp_path / folder}",
        ]
        with subprocess.Popen([program, *words], stderr=subprocess.PIPE, text=True) as job:
            saved = (line for line in job.stderr if line.startswith("Saved"))
            try:
                assert f"{data}/1.csv (300 records)" in next(saved)
                after_first()
                assert f"{data}/2.csv (300 records)" in next(saved)
            finally:
                job.terminate()
                job.communicate()
        with tk.open_checkpoint(tmp_path / folder) as reader:
            return reader.predict({"user": [f"u{number}" for number in range(50)]}).tolist()

    def replace_the_first():
        objects.delete_file(f"{url[5:]}/in/1.csv")
        store("in/2.csv", clicks(2))

    store("in/1.csv", clicks(1))
    assert run(f"{url}/in", "remote", replace_the_first) == run(tmp_path / "in", "local")
