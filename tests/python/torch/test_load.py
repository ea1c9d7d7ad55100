"""`tk.torch.load` and `read_state_dict` at one version."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import pytest
import saved_models
import torch
from saved_models import IDS, Mixed, huge, serving
from torch import nn

import tensorkeep as tk


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def prepared(program, tmp_path_factory):
    """The job of saved_models.py, which has ended."""
    folder = tmp_path_factory.mktemp("prepared")
    flags = ["--job-dir=job", "--checkpoint-dir=mirror", "--ps=2", "--workers=1"]
    command = [program, "train", *flags, "--", sys.executable, saved_models.__file__]
    subprocess.run(command, cwd=folder, check=True)
    state, scores, rows = torch.load(folder / "expected.pt")
    with serving(folder / "job") as (_, address):
        places = {"job": folder / "job", "mirror": folder / "mirror", "serve": address}
        yield SimpleNamespace(**places, state=state, scores=scores, rows=rows)


def export(program, job_dir, path, *flags):
    command = [program, "checkpoint", "export", "--job-dir", job_dir, "--output", path, *flags]
    subprocess.run(command, check=True)
    return path


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("source", ["job", "mirror", "serve"])
def test_prepared_models_give_what_they_gave_in_training(prepared, source, device):
    with torch.device(device):
        models = Mixed(), huge()
    assert tk.torch.load(models, getattr(prepared, source)) is models
    mixed, table = models
    assert type(mixed) is Mixed and mixed.decoder.weight is mixed.whole.weight
    torch.testing.assert_close(mixed(IDS), prepared.scores)
    with torch.inference_mode():
        assert_same(table(IDS * 10**8) + 0, prepared.rows)

    plain = Mixed().eval()
    scores = mixed(IDS)
    plain.load_state_dict(mixed.state_dict())
    assert_same(plain.state_dict(), prepared.state)
    assert_same(scores, plain(IDS))
    with pytest.raises(IndexError, match=r"20 rows of '0\.rows\.weight'"):
        mixed(IDS + 1)


@pytest.mark.parametrize("source", ["job", "serve", "export", "parts"])
def test_a_state_dict_loads_into_the_plain_class(prepared, program, tmp_path, source):
    path = tmp_path / "model.safetensors"
    if source == "parts":
        export(program, prepared.job, path, "--max-file-size", "1KiB")
        path = tmp_path / "model.safetensors.index.json"
    elif source == "export":
        export(program, prepared.job, path)
    else:
        path = getattr(prepared, source)
    with torch.device("meta"):
        model = Mixed()
    state = tk.torch.read_state_dict(model, path, prefix="0.")
    assert {type(tensor) for tensor in state.values()} == {torch.Tensor}
    assert_same(state, prepared.state)
    model.load_state_dict(state, assign=True)
    torch.testing.assert_close(model.eval()(IDS), prepared.scores)


def test_an_export_that_cannot_give_the_model_is_refused(prepared, program, tmp_path):
    whole = export(program, prepared.job, tmp_path / "whole.safetensors")
    with pytest.raises(tk.NotFoundError, match=r"'1\.weight', and not row 8.*job directory"):
        tk.torch.read_state_dict(nn.Embedding(20, 4), whole, prefix="1.")
    with pytest.raises(tk.InvalidArgumentError, match="read_state_dict"):
        tk.torch.load(Mixed(), whole, prefix="0.")
    version = str(tk.open_checkpoint(prepared.job).version)
    changes = export(program, prepared.job, tmp_path / "changes.safetensors", "--since", version)
    with pytest.raises(tk.InvalidArgumentError, match="--since"):
        tk.torch.read_state_dict(Mixed(), changes, prefix="0.")
    for size in (len(whole.read_bytes()) - 4, 20, 0):
        whole.write_bytes(whole.read_bytes()[:size])
        with pytest.raises(tk.DataLossError, match="not a whole export"):
            tk.torch.read_state_dict(Mixed(), whole, prefix="0.")


def changed(change):
    model = Mixed()
    change(model)
    return model


@pytest.mark.parametrize("source", ["job", "serve"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: changed(lambda m: m.add_module("more", nn.Linear(1, 1))), "no '0.more.weight'"),
        (lambda: Mixed(width=5), r"'0.rows.weight' .* width 4, .* \(20, 5\)"),
        (lambda: Mixed(rows=19), r"'0.rows.weight' .* \(20, 4\), .* \(19, 4\)"),
        (lambda: Mixed(rows=21), r"'0.rows.weight' .* \(20, 4\), .* \(21, 4\)"),
        (lambda: Mixed(bias=False), "'0.decoder.bias', which that layer of the model lacks"),
        (lambda: changed(lambda m: setattr(m, "norm", nn.BatchNorm1d(5))), "'0.norm.weight'"),
        (lambda: changed(lambda m: setattr(m, "lowest", torch.zeros(3))), "'0.lowest'"),
        (lambda: changed(lambda m: setattr(m.mean, "weight", m.most.weight)), "the model ties"),
        (lambda: changed(lambda m: setattr(m, "t", m.whole.weight.t())), "'t' is a view"),
        (lambda: changed(lambda m: setattr(m, "x", torch.ones(1, device="meta"))), "'x' is on"),
    ],
)
def test_a_model_that_does_not_fit_is_named_and_left_alone(prepared, source, make, cause):
    model = make()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((tk.NotFoundError, tk.InvalidArgumentError), match=cause):
        tk.torch.load(model, getattr(prepared, source), prefix="0.")
    assert model.training
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("source", ["job", "serve"])
def test_a_loaded_model_cannot_be_trained_or_changed(prepared, job, source):
    model = Mixed()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    tk.torch.load(model, getattr(prepared, source), prefix="0.")
    for attempt in (
        model.train,
        model.norm.train,
        optimizer.step,
        lambda: model(IDS).sum().backward(),
        lambda: model.rows(IDS).sum().backward(),
        lambda: model.load_state_dict(prepared.state),
        lambda: nn.init.zeros_(model.rows.weight),
        lambda: tk.torch.prepare(model),
        lambda: job.optimizer(model, dense=tk.SGD()),
        lambda: copy.deepcopy(model),
    ):
        with pytest.raises(tk.StateError, match="read-only"):
            attempt()
    with pytest.raises(tk.StateError, match="cannot be traced or exported"):
        torch.export.export(model, (IDS,), strict=False)
    assert_same({name: x.clone() for name, x in model.state_dict().items()}, prepared.state)


@pytest.mark.parametrize("source", ["job", "serve"])
def test_it_can_be_converted_and_compiled(prepared, source):
    model = tk.torch.load(Mixed(), getattr(prepared, source), prefix="0.").double()
    torch.testing.assert_close(model(IDS), prepared.scores.double(), rtol=1e-5, atol=1e-5)
    with torch.no_grad():
        assert_same(torch.compile(model, backend="eager")(IDS), model(IDS))


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = tk.torch.EmbeddingCollection(
            {
                "user": tk.torch.Embedding("users", 4, padding_idx=0),
                "seen": tk.torch.EmbeddingBag("items", 4, mode="sum", storage="bfloat16"),
                "item": tk.torch.Embedding("items", 4, storage="bfloat16"),
            }
        )
        self.head = nn.Linear(4, 1)

    def forward(self, ids):
        rows = self.features({"user": ids[:, 2], "seen": ids, "item": ids[:, 0]})
        return self.head(sum(rows.values()))


def train(job, model, optimizer, tag):
    for ids in job.batches(IDS, 2):
        optimizer.zero_grad()
        model(ids).square().mean().backward()
        optimizer.step()
    unseen = torch.cat([IDS, -(IDS << 40)])
    return job.client.checkpoint(tag, move=True).version, unseen, model(unseen).detach()


def test_our_modules_load_at_a_tag_or_a_number(job, tmp_path, monkeypatch):
    trained, folder = Towers(), tmp_path / "sync-job"
    optimizer = job.optimizer(trained, dense=tk.SGD(lr=0.1), sparse=tk.SGD(lr=0.1), prefix="a.")
    first, ids, best = train(job, trained, optimizer, "best")
    with torch.no_grad():
        padded = trained.features["user"](torch.arange(8)) + 0
    trained.features["user"].load_state_dict({"weight": torch.ones(1, 4)})
    second, _, last = train(job, trained, optimizer, "last")

    model = Towers()
    for version, number, expected in ("best", first, best), (None, second, last):
        tk.torch.load(model, folder, version=version, prefix="a.")
        torch.testing.assert_close(model(ids), expected)
        assert tk.torch.last_version(model) == number
    with serving(folder) as (_, address):
        for version, expected in (first, best), (None, last):
            served = tk.torch.load(Towers(), address, version, prefix="a.")
            torch.testing.assert_close(served(ids), expected)
        with pytest.raises(tk.InvalidArgumentError, match="--version best"):
            tk.torch.load(Towers(), address, "best")

        kind, pulls = type(served.features["user"].weight.table._reader.saved), []
        rows = kind.rows
        monkeypatch.setattr(kind, "rows", lambda *given: pulls.append(1) or rows(*given))
        served(ids)
        assert len(pulls) == 1

    plain, options = nn.Embedding(8, 4, padding_idx=0), {"rename": {"weight": "users"}.get}
    assert_same(tk.torch.read_state_dict(plain, folder, "best", **options)["weight"], padded)
    assert_same(tk.torch.load(plain, folder, "best", **options)(torch.arange(8)), padded)
    with pytest.raises(tk.InvalidArgumentError, match=r"'users' was saved with 3 rows"):
        tk.torch.load(nn.Embedding(1, 4), folder, **options)
    state = tk.torch.read_state_dict(Towers(), folder, prefix="a.")
    assert state["features.user.weight"]["ids"].tolist() == [0, 1, 6]


def test_what_is_no_source_or_no_free_model_is_refused(job, sync_cluster, tmp_path):
    model, folder = nn.Linear(1, 1), tmp_path / "sync-job"
    job.optimizer(model, dense=tk.SGD())
    version = job.client.checkpoint().version
    with pytest.raises(tk.StateError, match="belongs to a job"):
        tk.torch.load(model, folder)
    with pytest.raises(tk.InvalidArgumentError, match="is a running job"):
        tk.torch.load(nn.Linear(1, 1), sync_cluster.address)
    with pytest.raises(tk.NotFoundError, match="nowhere"):
        tk.torch.load(nn.Linear(1, 1), tmp_path / "nowhere")
    with pytest.raises(tk.NotFoundError, match="best"):
        tk.torch.load(nn.Linear(1, 1), folder, "best")
    with pytest.raises(tk.InvalidArgumentError, match="never changes"):
        tk.torch.load(nn.Linear(1, 1), folder, version, follow=True)

    (tmp_path / "token").write_text("secret")
    with serving(folder, "--token-file", tmp_path / "token") as (_, address):
        with pytest.raises(tk.AuthenticationError):
            tk.torch.load(nn.Linear(1, 1), address)
        served = tk.torch.load(nn.Linear(1, 1), address, credentials=tk.Credentials(token="secret"))
        assert_same(served.state_dict(), model.state_dict())
        with pytest.raises(tk.StateError, match="follows its source already"):
            tk.torch.load(served, folder)
