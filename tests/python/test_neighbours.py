"""Tensorkeep beside other libraries, and its files in their hands."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch
from numpy.testing import assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorkeep as tk
from tensorkeep import _arrays, _core

EXACT = tk.SGD(lr=1)

# All four have their own protobuf, Abseil or gRPC. Each does some work once all are loaded.
WORK = """
client = tensorkeep.connect(sys.argv[1])
users = client.embedding_table("users", 2, tensorkeep.SGD(lr=1))
client.push({users: (torch.tensor([7]), tensorflow.constant([[1.0, 2.0]]) * 2)})
print(users.pull([7]).tolist())
with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    assert channel.unary_unary("/tensorkeep.v1.Cluster/GetCluster")(b"", timeout=60)
"""


@pytest.mark.parametrize(
    "order", ["tensorkeep, torch, tensorflow, grpc", "grpc, tensorflow, torch, tensorkeep"]
)
def test_it_works_before_and_after_torch_tensorflow_and_grpcio(cluster, order):
    program = [sys.executable, "-c", f"import sys, {order}\n{WORK}", cluster.address]
    done = subprocess.run(program, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "[[-2.0, -4.0]]\n"), done.stderr


def test_it_neither_loads_torch_nor_exports_symbols():
    loaded = "import tensorkeep; print(open('/proc/self/maps').read())"
    assert b"libtorch" not in subprocess.check_output([sys.executable, "-c", loaded])
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", _core.__file__])
    assert symbols.split() == [b"PyInit__core"]


def test_arrays_of_the_right_type_are_not_copied():
    class DLPackOnly:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__
            self.__dlpack_device__ = array.__dlpack_device__

    ids, values = np.arange(4), np.ones(4, np.float32)
    for wrap in (np.asarray, torch.from_numpy, memoryview, DLPackOnly):
        assert np.shares_memory(_arrays.as_ids(wrap(ids), "name"), ids)
        assert np.shares_memory(_arrays.as_floats(wrap(values), "name"), values)


def test_torch_tensors_of_any_kind_are_converted_or_refused(client):
    users = client.embedding_table("users", 2, EXACT)
    ids = torch.tensor([1, 2], dtype=torch.int32)
    gradient = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    for given in (gradient, gradient.bfloat16(), gradient.double(), gradient.T.contiguous().T):
        client.push({users: (ids, given)})
    out = torch.empty(2, 2)
    users.pull(ids, out=out)
    assert torch.equal(out, -4 * gradient)

    for given in (gradient.to("meta"), gradient.to_sparse()):
        with pytest.raises(tk.InvalidArgumentError, match="cannot read the values for 'users'"):
            client.push({users: (ids, given)})
    with pytest.raises(tk.InvalidArgumentError, match="cannot write to out"):
        users.pull(ids, out=gradient)


def test_a_data_loader_forks_beside_a_client(client):
    users = client.embedding_table("users", 1, EXACT)
    for ids in torch.utils.data.DataLoader(range(8), batch_size=2, num_workers=1):
        client.push({users: (ids, torch.ones(2, 1))})
    assert_array_equal(users.pull(range(8)), -np.ones((8, 1)))

    with pytest.raises(tk.StateError, match="fork"):
        list(torch.utils.data.DataLoader(range(2), num_workers=1, collate_fn=users.pull))


@pytest.fixture(scope="module")
def trained(program, tmp_path_factory):
    """A small job's folder, and what the command printed."""
    folder = tmp_path_factory.mktemp("trained")
    lines = [f"{int(row % 10 < 4)} {row % 10 + 1}:1 {row % 7 + 11}:1\n" for row in range(1000)]
    (folder / "data").write_text("".join(lines))
    flags = "--data data --eval-data data --model deepfm --ps 2 --job-dir job --eval-every 2 --json"
    command = [program, "train", *flags.split(), "--export", "model.safetensors"]
    return folder, json.loads(subprocess.check_output(command, cwd=folder))


def test_tensorboard_reads_the_event_files(trained, monkeypatch):
    # Without TensorFlow, which is slow to import, it uses a record reader of its own.
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    folder, result = trained
    events = EventAccumulator(str(folder / "job/tensorboard")).Reload()
    (tag,) = (tag for tag in events.Tags()["scalars"] if tag.endswith("auc"))
    points = events.Scalars(tag)
    assert len(points) > 1
    assert points[-1].step == result["version"]
    assert points[-1].value == pytest.approx(result["metrics"]["auc"])


def test_safetensors_reads_an_export(trained):
    folder, _ = trained
    saved = tk.open_checkpoint(folder / "job")
    assert saved.tables and saved.dense_tensors
    model = saved.get_model()
    expected = {name: model[name] for name in saved.dense_tensors}
    for name in saved.tables:
        expected[f"{name}/ids"], expected[f"{name}/weight"] = model[name]
    np.testing.assert_equal(safetensors.numpy.load_file(folder / "model.safetensors"), expected)
