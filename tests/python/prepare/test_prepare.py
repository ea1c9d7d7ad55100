"""What `prepare` takes and refuses, in a process of one rank."""

import copy
import importlib.util
import io

import pytest
import torch
from torch import nn, optim
from torch.testing import assert_close
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    WeightedRandomSampler,
)

import tensorkeep as tk
from tensorkeep.torch._tables import look_ahead
from tensorkeep.torch._tables import rows as table_rows

pytestmark = pytest.mark.usefixtures("embedded")
IDS = torch.tensor([[1, 2, 0], [3, 3, 0]])


def small(**options):
    return nn.Sequential(nn.Embedding(6, 4, **options), nn.Linear(4, 1))


def train(model, optimizer, steps=4, call=None):
    for step in range(steps):
        optimizer.zero_grad()
        (call or model)((IDS + step) % 6).square().sum().backward()
        optimizer.step()


def check_same_training(model, make_optimizer, wrap=lambda model: model):
    twin = copy.deepcopy(model)
    model, optimizer = tk.torch.prepare(model, make_optimizer(model))
    train(model, optimizer, call=wrap(model))
    train(twin, make_optimizer(twin))
    assert_close(copy.deepcopy(model.state_dict()), twin.state_dict())
    return model


@pytest.mark.parametrize(
    ("kind", "settings", "table", "is_rows"),
    [
        (optim.SGD, {}, {"padding_idx": -3}, True),
        (optim.Adagrad, {"lr_decay": 0.1}, {"sparse": True}, True),
        (optim.SGD, {"momentum": 0.9}, {"sparse": True}, False),
        (optim.SGD, {"weight_decay": 0.1}, {}, False),
        (optim.SGD, {}, {"max_norm": 1.0}, False),
        (optim.SGD, {}, {"scale_grad_by_freq": True}, False),
        (optim.Adam, {"amsgrad": True}, {}, False),
        (optim.AdamW, {}, {}, False),
        (optim.RMSprop, {"centered": True}, {}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_a_table_is_rows_only_where_that_is_exact(kind, settings, table, is_rows, capsys):
    model = check_same_training(small(**table), lambda m: kind(m.parameters(), 0.01, **settings))
    assert isinstance(model[0].weight, nn.Parameter)
    said = capsys.readouterr().err
    assert ("as rows: 0.weight" if is_rows else "To make them rows") in said
    assert said.count("\n") == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.NAdam(p), "no NAdam"),
        (lambda p: optim.SGD(p, maximize=True), "no SGD with maximize"),
        (lambda p: optim.AdamW(p, amsgrad=True), "no AdamW with amsgrad"),
        (lambda p: optim.SparseAdam(list(p)), "SparseAdam has 1.weight"),
        (lambda p: [], "no list"),
    ],
)
def test_what_the_shards_lack_is_refused_by_name(make, message):
    model = small()
    with pytest.raises(tk.InvalidArgumentError, match=message):
        tk.torch.prepare(model, make(model.parameters()))


def test_a_meta_table_needs_rows_and_a_known_initializer():
    model = nn.Embedding(100, 4, device="meta")
    with pytest.raises(tk.InvalidArgumentError, match="Adam moves every row.*SparseAdam"):
        tk.torch.prepare(model, optim.Adam(model.parameters()))
    for after in (None, 0.5):
        model = nn.Embedding(100, 4, device="meta")
        nn.init.constant_(model.weight, 0.5)
        tk.torch.prepare(model, optim.SGD(model.parameters()))
        if after is None:
            with pytest.raises(tk.StateError, match="initialized on the meta device"):
                model(IDS)
        else:
            nn.init.constant_(model.weight, after)
            assert (model(IDS) == after).all()


def test_an_optimizer_may_come_after_its_model_and_a_leftover_one_raises():
    model, twin = small(), small()
    twin.load_state_dict(model.state_dict())
    assert tk.torch.prepare(model) is model
    optimizer = tk.torch.prepare(optim.SGD(model.parameters(), 0.01))
    train(model, optimizer)
    train(twin, optim.SGD(twin.parameters(), 0.01))
    assert_close(model(IDS), twin(IDS))
    with pytest.raises(tk.StateError, match="would step '.*' on this worker alone"):
        train(model, optim.SGD(model.parameters(), 0.01))


def test_freezing_by_name_and_init_loops_reach_the_rows():
    def initialize(module):
        if isinstance(module, nn.Embedding):
            nn.init.constant_(module.weight, 0.25)

    model = small()
    model, optimizer = tk.torch.prepare(model, optim.SGD(model.parameters(), 0.01))
    model.apply(initialize)
    dict(model.named_parameters())["0.weight"].requires_grad = False
    train(model, optimizer)
    assert (model[0].weight == 0.25).all()


def test_all_tables_come_in_one_round_trip(monkeypatch):
    trips, pull = [], table_rows.pull_rows
    monkeypatch.setattr(
        table_rows, "pull_rows", lambda *a, **k: trips.append(len(a[0])) or pull(*a, **k)
    )
    model = nn.ModuleList([nn.Embedding(6, 2), nn.Embedding(6, 2), nn.EmbeddingBag(6, 2)])
    tk.torch.prepare(model, optim.SGD(model.parameters()))
    torch.cat([model[0](IDS[:, 0]).float(), model[1].weight[IDS[:, 1]], model[2](IDS)], 1)
    assert trips == [3]


def test_looked_up_rows_act_as_any_tensor():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, gradient: 2 * gradient)

    class Model(nn.Embedding):
        def forward(self, ids):
            rows = super().forward(ids)
            rows[0] *= 3
            rows += 1
            return Double.apply(super().forward(ids)) + rows

    model = check_same_training(Model(6, 4), lambda m: optim.SGD(m.parameters(), 0.01))
    with torch.inference_mode():
        rows = nn.Embedding.forward(model, IDS)
        assert rows.numpy().shape == (2, 3, 4)
        assert rows[0].tolist() == model.weight.detach()[IDS[0]].tolist()


def test_a_saved_state_dict_loads_into_the_plain_class():
    model = check_same_training(small(), lambda m: optim.SGD(m.parameters(), 0.01))
    torch.save(model.state_dict(), file := io.BytesIO())
    twin = small()
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(twin(IDS), model(IDS))


def test_copies_and_averages_are_plain_models():
    results = []
    for prepare in (lambda *given: given, tk.torch.prepare):
        torch.manual_seed(0)
        model = small()
        model, optimizer = prepare(model, optim.SGD(model.parameters(), 0.01))
        first, average = copy.deepcopy(model), optim.swa_utils.AveragedModel(model)
        for _ in range(3):
            train(model, optimizer, steps=1)
            average.update_parameters(model)
        results.append([first.eval()(IDS), average(IDS), model.training])
    assert_close(*results)


def test_a_compiled_model_trains_the_same():
    def compiled(model):
        return torch.compile(model, backend="aot_eager")

    check_same_training(small(), lambda m: optim.SGD(m.parameters(), 0.01), compiled)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adagrad, optim.Adam, optim.SparseAdam])
def test_torchs_optimizers_take_a_table_without_a_size(kind):
    model = tk.torch.Embedding(kind.__name__, 1, initializer=tk.Zeros())
    model, optimizer = tk.torch.prepare(model, kind(model.parameters(), lr=0.5))
    model(torch.tensor(-7)).backward()
    optimizer.step()
    assert model(torch.tensor([-7, 7])).flatten().tolist() == pytest.approx([-0.5, 0], abs=1e-5)


def test_tracing_is_refused():
    model = small()
    tk.torch.prepare(model, optim.SGD(model.parameters()))
    with pytest.raises(tk.StateError, match="cannot be traced or exported"):
        torch.export.export(model, (IDS,), strict=False)
    if hasattr(torch.jit, "trace"):
        with pytest.raises(tk.StateError, match="cannot be traced"):
            torch.jit.trace(model, IDS)


def test_jagged_ids_are_looked_up():
    jagged = torch.nested.nested_tensor([IDS[0], IDS[1, :1]], layout=torch.jagged)
    for model in (nn.Embedding(6, 4), tk.torch.Embedding("jagged", 4)):
        tk.torch.prepare(model, optim.SGD(model.parameters()))
        assert torch.equal(model(jagged).values(), model(jagged.values()))


class Stream(IterableDataset):
    def __iter__(self):
        return (torch.rand(()) for _ in range(10))


class Unsized(Dataset):
    def __getitem__(self, key):
        return 2 * key


@pytest.mark.parametrize(
    "make",
    [
        lambda: DataLoader(range(10), 3, shuffle=True, drop_last=True),
        lambda: DataLoader(range(10), 3, sampler=WeightedRandomSampler(range(10), 7)),
        lambda: DataLoader(range(10), 3, shuffle=True, num_workers=2, persistent_workers=True),
        lambda: DataLoader(TensorDataset(torch.arange(10)), None, sampler=[[1, 2], [3]]),
        lambda: DataLoader(Unsized(), 2, sampler=[7, 3, 90]),
        lambda: DataLoader(Unsized(), batch_sampler=[[7, 3], [90]]),
        lambda: DataLoader(Stream(), 4, collate_fn=sum),
    ],
)
def test_a_loader_gives_the_batches_that_it_gave(make):
    def passes(loader):
        torch.manual_seed(0)
        return [list(loader) for _ in range(2)]

    model = nn.Linear(1, 1)
    _, loader = tk.torch.prepare(model, make())
    assert isinstance(loader, DataLoader)
    assert_close(passes(loader), passes(make()))
    if not isinstance(loader.dataset, Stream):
        assert len(loader) == len(make())


@pytest.mark.skipif(not importlib.util.find_spec("torchrec"), reason="TorchRec is optional")
def test_torchrecs_sequence_tables_work_and_its_meta_tables_keep_their_initializer():
    import torchrec

    features = torchrec.KeyedJaggedTensor.from_lengths_sync(
        ["f"], IDS.flatten(), torch.tensor([4, 2])
    )
    for device in ("cpu", "meta"):
        config = torchrec.EmbeddingConfig(
            name="t", embedding_dim=4, num_embeddings=100, feature_names=["f"]
        )
        model = torchrec.EmbeddingCollection([config], device=torch.device(device))
        _, optimizer = tk.torch.prepare(model, optim.SGD(model.parameters(), 1.0))
        rows = model(features)["f"].values()
        assert 0 < rows.abs().max() <= 0.1
        rows.sum().backward()
        optimizer.step()
        assert_close(model(features)["f"].values()[:2], rows[:2] - 1)


@pytest.mark.parametrize("shift", [0, 1], ids=["batch's ids", "computed ids"])
def test_rows_are_fetched_as_a_batch_is_handed_out_if_it_has_their_ids(shift, monkeypatch):
    model, batches = small(sparse=True), DataLoader(torch.arange(24) % 5, 2)
    twin = copy.deepcopy(model)

    def run(model, optimizer, loader):
        for step, ids in enumerate(loader):
            model(ids + shift).square().sum().backward()
            if step % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()

    run(twin, optim.SGD(twin.parameters(), 0.1), batches)
    pulls, pull = [], table_rows.pull_rows
    monkeypatch.setattr(table_rows, "pull_rows", lambda *a, **k: pulls.append(a) or pull(*a, **k))
    run(*tk.torch.prepare(model, optim.SGD(model.parameters(), 0.1), batches))
    assert len(pulls) == (12 if shift else 1)
    assert_close(copy.deepcopy(model.state_dict()), twin.state_dict())


@pytest.mark.parametrize(
    ("options", "is_early"),
    [
        ({"num_workers": 1, "shuffle": True}, True),
        ({"shuffle": True}, False),
        ({"num_workers": 1, "shuffle": True, "generator": torch.Generator()}, False),
        ({"num_workers": 1, "sampler": WeightedRandomSampler([1.0] * 6, 6)}, False),
    ],
)
def test_a_batch_is_announced_early_only_if_the_script_cannot_tell(options, is_early, monkeypatch):
    announced = []

    def has_cold_rows(_client, lookups):
        announced.append(lookups[0][1].tolist())
        return True

    monkeypatch.setattr(look_ahead, "_announce", has_cold_rows)
    model = small()
    loader = DataLoader(TensorDataset(torch.arange(6)), **options)
    model, optimizer, loader = tk.torch.prepare(model, optim.SGD(model.parameters(), 0.1), loader)
    heard, seen = [], []
    for (ids,) in loader:
        heard.append(announced[-1] if announced else None)
        seen.append(ids.tolist())
        train(model, optimizer, 1, lambda _, ids=ids: model(ids))
    assert heard[2:-1] == (seen[3:] if is_early else [None] * 3)
