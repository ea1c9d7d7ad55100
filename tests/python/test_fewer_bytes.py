"""Bags, 16-bit transfer and 16-bit storage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkeep as tk

EXACT = tk.SGD(lr=1)
# Each precision, with what it makes of FINE.
FINE = 1 + 2**-9 + 2**-20
ROUNDED = {"float32": FINE, "float16": 1 + 2**-9, "bfloat16": 1}


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("fixture", ["client", "sync_client"])
def test_bags_read_and_step_as_their_rows_do(request, fixture, mode):
    client = request.getfixturevalue(fixture)
    table = client.embedding_table("t", 8, EXACT, tk.Normal(0, 1))
    random = np.random.default_rng(1)
    # The shards pool the first of these, and the client the second.
    for ids in (np.arange(100), random.integers(3, size=100)):
        bags = tk.Bags(ids, [0, 0, 40, 41, 100], mode)
        assert bags.sizes().tolist() == [0, 40, 1, 59, 0]
        members = np.repeat(np.eye(5), bags.sizes(), axis=1)
        if mode == "mean":
            members /= np.maximum(bags.sizes(), 1)[:, None]
        before = table.pull(np.arange(100))
        pooled = table.pull(bags, out=np.empty((5, 8), np.float32))
        assert_allclose(pooled, members @ before[ids], atol=1e-3)
        assert_array_equal(client.pull({table: bags})[table], pooled)

        gradients = random.normal(size=(5, 8))
        client.push({table: (bags, gradients)})
        np.subtract.at(before, ids, members.T @ gradients)
        assert_allclose(table.pull(np.arange(100)), before, atol=1e-3)


def test_each_row_of_2d_ids_is_a_bag(client):
    table = client.embedding_table("t", 1, EXACT)
    client.push({table: [(tk.Bags([[1, 2], [2, 3]]), [[-1], [-10]]), ([3], [[-100]])]})
    assert table.pull([1, 2, 3]).tolist() == [[1], [11], [110]]
    assert table.pull(tk.Bags([[1, 2], [3, 3]], mode="mean")).tolist() == [[6], [110]]
    assert table.pull(tk.Bags(np.empty((2, 0), int))).tolist() == [[0], [0]]
    assert table.pull(tk.Bags([], [])).shape == (0, 1)


def test_a_background_pull_copies_its_bags(client):
    table = client.embedding_table("t", 1, EXACT)
    ids, offsets = np.array([1, 1, 1]), np.array([0, 2])
    pending = client.pull_async({table: tk.Bags(ids, offsets)}, min_version=1)
    ids[:], offsets[:] = 5, 0
    client.push(assign={table: ([1], [[1]])})
    assert pending.result()[table].tolist() == [[2], [1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), r"start at 0.*they are \[1\]"),
        (([1, 2], [0, 2, 1]), "never fall"),
        (([1, 2], [0, 3]), "not pass their 2 ids"),
        (([1, 2], [0, -(2**63)]), "never fall"),
        (([1, 2], []), "start at 0"),
        (([1, 2], [0.0]), "offsets of bags must be integers"),
        (([1, 2], [[0]]), "must be 1-D"),
        (([1, 2],), "not 1-D ids without offsets"),
        (([[1, 2]], [0]), "not 2-D ids with offsets"),
        (([1, 2], [0], "max"), "'sum' or 'mean', not 'max'"),
    ],
)
def test_bad_bags_are_refused(arguments, message):
    with pytest.raises(tk.InvalidArgumentError, match=message):
        tk.Bags(*arguments)


def test_misused_bags_change_nothing(client):
    table, bags = client.embedding_table("t", 1, EXACT), tk.Bags([1, 2, 3], [0, 1])
    with pytest.raises(tk.InvalidArgumentError, match=r"shape \(2, 1\), not \(3, 1\)"):
        client.push({table: (bags, np.ones((3, 1)))})
    with pytest.raises(tk.InvalidArgumentError, match="ids, not bags"):
        client.push(assign={table: (bags, np.ones((2, 1)))})
    bags.offsets[1] = 9
    with pytest.raises(tk.InvalidArgumentError, match="not pass their 3 ids"):
        client.push({table: (bags, np.ones((2, 1)))})
    with pytest.raises(tk.InvalidArgumentError, match="not pass their 3 ids"):
        table.pull(bags)
    assert client.version() == 0


def test_transfer_rounds_pulled_rows_and_gradients_only(cluster):
    for name, rounded in ROUNDED.items():
        client = tk.connect(cluster.address, transfer=name)
        assert client.transfer == name
        table = client.embedding_table(f"t-{name}", 1, EXACT)
        dense = client.dense_tensor(f"d-{name}", [FINE], EXACT)
        client.push({table: ([2], [[-FINE]])}, assign={table: ([1], [[FINE]])})

        assert table.pull([1]).item() == client.pull({table: [1]})[table].item() == rounded
        assert table.pull(tk.Bags([[1]])).item() == rounded
        assert dense.pull().item() == FINE
        assert client.get_model()[table.name].weights.tolist() == [[FINE], [rounded]]
        scanned = np.concatenate([rows.weights for rows in table.scan()])
        assert sorted(scanned.flat) == [rounded, FINE]


def test_16_bit_rows_read_the_same_from_shards_and_checkpoints(client, tmp_path):
    for name in ROUNDED:
        table = client.embedding_table(name, 3, EXACT, storage=name)
        assert table.storage == name
        client.push(assign={table: ([1, 2], [[FINE] * 3, [4, 5, 6]])})
        client.push({table: ([2], [[1, 1, 1]])})
        assert table.pull([1, 2]).tolist() == [[ROUNDED[name]] * 3, [3, 4, 5]]
    with tk.open_checkpoint(tmp_path / "job", client.checkpoint().version) as saved:
        for name, live in client.get_model().items():
            assert_array_equal(saved.get_model()[name].weights, live.weights)
            assert_array_equal(saved.rows(name, [1, 2]), live.weights)
    with pytest.raises(tk.StateError, match="storage"):
        client.embedding_table("bfloat16", 3, EXACT)


def test_an_unknown_precision_is_refused(client):
    for precision in ("bf16", np.float16, None):
        with pytest.raises(tk.InvalidArgumentError, match=r"transfer must be.*'bfloat16'"):
            tk.connect(client.address, transfer=precision)
        with pytest.raises(tk.InvalidArgumentError, match=r"storage must be.*'bfloat16'"):
            client.embedding_table("t", 1, EXACT, storage=precision)
