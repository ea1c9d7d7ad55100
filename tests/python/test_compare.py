"""The benchmark beside the peers, at its smallest."""

import json
import os
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench"

# Tensorkeep's Python contender, which stops pushing gradients once it has warmed up.
FORGETFUL = """
import itertools
import tensorkeep as tk
from compare.peers import tensorkeep_python

push, calls = tk.Client.push, itertools.count()

def forgetful_push(client, gradients=None, **rest):
    if gradients is None or next(calls) < 3:
        push(client, gradients, **rest)

tk.Client.push = forgetful_push
tensorkeep_python.main()
"""

# The command, with that contender in the place of the real one.
WITH_FORGETFUL = """
import dataclasses, sys
from compare import __main__ as command, contenders

name, arguments = "tensorkeep-python", (sys.executable, "-c", sys.argv.pop(1))
forgetful = dataclasses.replace(contenders.all_contenders()[name], command=arguments)
command.all_contenders = lambda *given: contenders.all_contenders(*given) | {name: forgetful}
sys.exit(command.main())
"""


def compare(output, *words):
    return subprocess.run(
        [sys.executable, *words, "--quick", "--no-chart", f"--output={output}"],
        env=os.environ | {"PYTHONPATH": str(BENCH)},
        capture_output=True,
        text=True,
        timeout=300,
    )


def workloads(output):
    return json.loads((output / "results.json").read_text())["workloads"]


def test_a_second_run_adds_its_workloads_to_the_results(tmp_path):
    for name in ("criteo", "dense"):
        done = compare(tmp_path, "-m", "compare", "--contenders=tensorkeep", f"--workloads={name}")
        assert done.returncode == 0, done.stderr

    assert list(workloads(tmp_path)) == ["criteo", "dense"]
    for section in workloads(tmp_path).values():
        (row,) = section["rows"]
        assert row["key"] == "tensorkeep"
        assert row["figures"]["Median ms"] > 0
        assert f"## {section['title']}" in (tmp_path / "results.md").read_text()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["results.json", "results.md"]


def test_a_contender_that_does_not_update_its_rows_fails_the_run(tmp_path):
    done = compare(tmp_path, "-c", WITH_FORGETFUL, FORGETFUL, "--workloads=python")

    assert done.returncode == 1, done.stderr
    section = workloads(tmp_path)["python"]
    assert "sampled values are wrong" in section["failures"]["Python"]
    assert [row["key"] for row in section["rows"]] == ["C++"]
