"""The examples that put a trained model behind a web server, and into ONNX."""

import json
import os
import runpy
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import onnxruntime
import pytest
import torch
from launched_job import EXAMPLES, ROOT
from ranker import Ranker

import tensorkeep as tk

ITEMS = list(range(50))


@pytest.fixture(scope="module")
def trained(launch):
    """The job directory, its last version, and user 7's logits for ITEMS."""
    job = launch("", "ranker.py")
    job.result()
    model = tk.torch.load(Ranker(), job.folder / "job")
    logits = model(torch.full([len(ITEMS)], 7), torch.tensor(ITEMS)).detach()
    assert ((logits > 0) == torch.tensor(ITEMS) % 2).float().mean() > 0.9
    return job.folder / "job", tk.torch.last_version(model), logits


def test_the_guide_shows_the_examples():
    guide = (ROOT / "docs/guides/serve-pytorch.md").read_text()
    for name in "ranker_server.py", "ranker_onnx.py":
        assert (EXAMPLES / name).read_text().split("import tensorkeep as tk\n")[1].strip() in guide


def test_gunicorns_forked_workers_score(trained):
    job_dir, version, logits = trained
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/score"
        flags = ["--preload", "--workers=2", "--threads=4", f"--bind=fd://{listener.fileno()}"]
        flags += [f"--pythonpath={EXAMPLES}", "--no-control-socket"]
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *flags, "ranker_server:app"],
            env={**os.environ, "MODEL": str(job_dir)},
            pass_fds=[listener.fileno()],
        )

    def post(**body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with direct.open(request, timeout=120) as reply:
            return json.load(reply)

    with server:
        try:
            reply = post(user=7, items=ITEMS)
            with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
                post(user=7, items=[10**6])
            assert "items.weight" in json.load(refusal.value)["error"]
        finally:
            server.terminate()
    assert reply == {"scores": pytest.approx(logits.sigmoid().tolist(), 1e-4), "version": version}


def test_an_export_scores_alike_on_onnx_runtime(trained, program, tmp_path, monkeypatch):
    job_dir, _, logits = trained
    export, output = tmp_path / "model.safetensors", tmp_path / "ranker.onnx"
    command = [program, "checkpoint", "export", "--job-dir", job_dir, "--output", export]
    subprocess.run(command, check=True)
    monkeypatch.setattr(sys, "argv", ["ranker_onnx.py", str(export), str(output)])
    runpy.run_path(str(EXAMPLES / "ranker_onnx.py"))

    session = onnxruntime.InferenceSession(output)
    (found,) = session.run(["logits"], {"users": np.full(len(ITEMS), 7), "items": np.array(ITEMS)})
    np.testing.assert_allclose(found, logits, rtol=1e-4, atol=1e-5)
