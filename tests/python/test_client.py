import dataclasses
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkeep as tk

# At rate 1, whole-number gradients give exact sums.
EXACT = tk.SGD(lr=1)


def test_one_push_updates_tables_and_dense_tensors(client):
    users = client.embedding_table("users", 2, EXACT, tk.Constant(10))
    bias = client.dense_tensor("bias", [[1, 2], [3, 4]], EXACT)
    ids = [-(2**63), 2**63 - 1, -(2**63)]
    assert client.push({users: (ids, [[1, 2], [3, 4], [5, 6]]), bias: np.ones((2, 2))}) == 1

    pulled = client.pull({users: [*ids, 0], bias: None})
    assert pulled.version == client.version() == 1
    assert_array_equal(pulled[users], [[4, 2], [7, 6], [4, 2], [10, 10]])
    assert_array_equal(pulled[bias], [[0, 1], [2, 3]])
    assert users.count_rows() == 2


def test_a_client_describes_its_job(monkeypatch):
    with tk.LocalCluster(ps=3, mode="sync", seed=2**63 + 1) as cluster:
        monkeypatch.setenv("TENSORKEEP_ADDRESS", cluster.address)
        client = tk.connect()
        described = (client.address, client.mode, client.seed, client.shard_count)
        assert described == (cluster.address, "sync", 2**63 + 1, 3)


def test_a_pull_keeps_the_shape_of_its_ids(client):
    users = client.embedding_table("users", 3, EXACT, tk.Normal(0, 1))
    for shape in [(), (0,), (2, 0), (2, 5)]:
        ids = np.arange(np.prod(shape), dtype=np.int64).reshape(shape)
        rows = users.pull(ids)
        assert rows.shape == (*shape, 3)
        assert_array_equal(rows.reshape(-1, 3), users.pull(ids.ravel()))
        client.push({users: (ids, rows)})
        assert not users.pull(ids).any()


def test_a_scalar_is_a_dense_tensor(client):
    scale = client.dense_tensor("scale", 3.0, EXACT)
    client.push({scale: 1})
    assert scale.shape == scale.pull().shape == ()
    assert scale.pull() == client.get_model()["scale"] == 2


def test_pulled_arrays_belong_to_the_caller(client):
    weights = client.dense_tensor("weights", np.arange(200_000), EXACT)
    client.pull({weights: None})[weights][:] = -1
    assert_array_equal(weights.pull(), np.arange(200_000))


def test_a_pull_fills_out_in_place(client):
    users = client.embedding_table("users", 2, EXACT, tk.Constant(1))
    out = np.zeros((3, 2), np.float32)
    assert users.pull([1, 2, 3], out=out) is out
    assert out.all()


def test_strided_and_unaligned_arrays_are_converted(client):
    users = client.embedding_table("users", 2, EXACT)
    unaligned = np.frombuffer(b"\0" + np.array([4, 2]).tobytes(), np.int64, offset=1)
    client.push({users: (unaligned, np.array([[1, 2], [3, 4]], ">f8").T)})
    assert_array_equal(users.pull(np.arange(5, dtype=np.uint8)[:0:-2]), [[-1, -3], [-2, -4]])


def test_a_tables_gradients_are_summed_before_assignments_and_deletions(client):
    users = client.embedding_table("users", 1, EXACT)
    client.push(
        {users: [([1, 2], [[1], [1]]), ([1, 3], [[2], [2]])]},
        assign={users: ([2], [[9]])},
        delete={users: [3]},
        learning_rates={users: 2},
    )
    assert_array_equal(users.pull([1, 2, 3]), [[-6], [9], [0]])
    assert users.count_rows() == 2


def test_a_sync_step_averages_its_slots_once(sync_client):
    bias = sync_client.dense_tensor("bias", [0], EXACT)
    for _ in range(2):
        assert sync_client.push({bias: [4]}, id=tk.Slot(0, 0, 2, records=3)) == 0
    assert sync_client.push({bias: [8]}, id=tk.Slot(0, 1, 2, records=1)) == 1
    assert sync_client.push({bias: [1]}) == 2
    assert bias.pull(version=1) == -5
    assert bias.pull(version=2) == -6


def test_only_a_pull_resets_staleness():
    with tk.LocalCluster(staleness_modulation=True) as cluster:
        client = tk.connect(cluster.address)
        bias = client.dense_tensor("bias", [0], EXACT)
        bias.pull()
        client.push()
        client.push()
        client.version()
        client.push({bias: [2]})
        client.push({bias: [10]}, computed_at=3)
        assert bias.pull() == -11


def test_a_background_pull_waits_for_its_version_without_holding_up_others(client):
    users = client.embedding_table("users", 1, EXACT)
    ids = np.array([5])
    pending = client.pull_async({users: ids}, min_version=1)
    ids[0] = 6
    assert client.pull_async({users: [5]}).result()[users] == 0
    client.push({users: ([5], [[1]])})
    assert pending.result()[users] == -1


def test_threads_share_a_client(client):
    users = client.embedding_table("users", 1, EXACT)
    bias = client.dense_tensor("bias", [0], EXACT)

    def step(_):
        client.pull({users: [1], bias: None})
        client.push({users: ([1], [[1]]), bias: [1]})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(step, range(100)))
    assert users.pull([1]) == bias.pull() == -100


def test_a_table_outlives_the_client_object(cluster):
    users = tk.connect(cluster.address).embedding_table("users", 1, EXACT, tk.Constant(2))
    gc.collect()
    assert users.pull([1]) == 2


@pytest.mark.parametrize(
    ("optimizer", "first_step"),
    [
        (tk.SGD(0.5, weight_decay=1), 1.5),
        (tk.SGD(0.5, momentum=0.5, nesterov=True), 1.5),
        (tk.Adagrad(0.5, initial_accumulator_value=12), 0.25),
        (tk.RowwiseAdagrad(0.5, eps=2), 0.25),
        (tk.RMSprop(0.5, alpha=0.75), 1.0),
        (tk.Adam(0.5, amsgrad=True), 0.5),
        (tk.AdamW(0.5, weight_decay=0.5), 0.75),
        (tk.Ftrl(0.5, l1=100), 1.0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_optimizers_settings_reach_the_shards(client, optimizer, first_step):
    weight = client.dense_tensor("weight", [1], optimizer)
    client.push({weight: [2]})
    assert_allclose(weight.pull(), [1 - first_step], atol=1e-6)
    assert weight.optimizer == dataclasses.replace(optimizer)
