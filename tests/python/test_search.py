"""Nearest neighbours, against a model in NumPy."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_serve import serving

import tensorkeep as tk

WIDTH = 12
EXACT = tk.SGD(lr=1)
MOST = 2**21


def nearest(ids, rows, queries, k, metric="inner_product", exclude=()):
    kept = ~np.isin(ids, exclude)
    ids, rows, queries = ids[kept], rows[kept].astype(np.float64), queries.astype(np.float64)
    scores = queries @ rows.T
    if metric == "cosine":
        lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(rows, axis=1))
        scores = np.divide(scores, lengths, out=np.zeros_like(scores), where=lengths > 0)
    scores = scores.astype(np.float32)
    order = np.lexsort((np.broadcast_to(ids, scores.shape), -scores))[:, :k]
    return ids[order], np.take_along_axis(scores, order, axis=1)


def assert_same(found, expected):
    assert_array_equal(found[0], expected[0], strict=True)
    assert_array_equal(found[1], expected[1], strict=True)


def whole(random, count):
    """Vectors whose products are exact, and often equal."""
    return random.integers(-2, 3, (count, WIDTH)).astype(np.float32)


def declare(client, name="items", **options):
    return client.embedding_table(name, WIDTH, EXACT, tk.Constant(1), **options)


RANDOM = np.random.default_rng(0)
IDS = RANDOM.permutation(np.r_[-(2**63), 2**63 - 1, -1, 0, RANDOM.integers(-(2**62), 2**62, 4996)])
TIED = np.r_[whole(RANDOM, len(IDS) - 9), np.zeros((9, WIDTH), np.float32)]
SMOOTH = RANDOM.standard_normal(TIED.shape, np.float32)
QUERIES = np.r_[whole(RANDOM, 20), np.zeros((1, WIDTH), np.float32)]
STORAGES = ("float32", "bfloat16", "float16")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The same tables on 1 shard and on 3, each live and saved."""
    folder = tmp_path_factory.mktemp("search")
    with tk.LocalCluster(ps=1) as one, tk.LocalCluster(ps=3, job_dir=folder) as three:
        clients = {"1 shard": tk.connect(one.address), "3 shards": tk.connect(three.address)}
        for client in clients.values():
            rows = {declare(client, name, storage=name): (IDS, SMOOTH) for name in STORAGES}
            rows[declare(client)] = IDS, TIED
            rows[declare(client, "few")] = [5, 3, 4], np.ones((3, WIDTH))
            declare(client, "empty")
            client.push(assign=rows)
        clients["3 shards"].checkpoint()
        yield folder, clients


@pytest.fixture(scope="module", params=["1 shard", "3 shards", "serve", "checkpoint"])
def table(request, program, jobs):
    """Finds a table in one of the places where it can be searched."""
    folder, clients = jobs

    def on(client):
        return lambda name: declare(client, name, storage=name if name in STORAGES else "float32")

    if request.param == "checkpoint":
        with tk.open_checkpoint(folder) as checkpoint:
            yield checkpoint.table
    elif request.param == "serve":
        with serving(program, folder) as server:
            yield on(tk.connect(server["address"]))
    else:
        yield on(clients[request.param])


@pytest.mark.parametrize("metric", ["inner_product", "cosine"])
@pytest.mark.parametrize("k", [1, 25, 6000])
def test_the_top_k_is_exact_and_ties_go_to_the_lower_id(table, metric, k):
    expected = nearest(IDS, TIED, QUERIES, k, metric)
    assert_same(table("items").search(QUERIES, k, metric=metric), expected)
    for i, query in enumerate(QUERIES):  # One query alone takes another path.
        assert_same(table("items").search(query, k, metric=metric), [each[i] for each in expected])


@pytest.mark.parametrize("metric", ["inner_product", "cosine"])
@pytest.mark.parametrize("storage", STORAGES)
def test_rows_are_searched_as_they_are_stored(jobs, table, storage, metric):
    rows = declare(jobs[1]["1 shard"], storage, storage=storage).pull(IDS)
    assert np.array_equal(rows, SMOOTH) == (storage == "float32")
    ids, scores = nearest(IDS, rows, SMOOTH[:300], 10, metric)
    found = table(storage).search(SMOOTH[:300], metric=metric)
    assert_array_equal(found.ids, ids)
    assert_allclose(found.scores, scores, rtol=2e-7)
    assert_same(table(storage).search(SMOOTH[0], metric=metric), [each[0] for each in found])


def test_ids_are_excluded_for_all_queries_or_for_each(table):
    search = table("items").search
    best = search(QUERIES, 5).ids
    expected = nearest(IDS, TIED, QUERIES, 5, exclude=best)
    for form in best.ravel(), best.ravel().tolist(), set(best.ravel().tolist()):
        assert_same(search(QUERIES, 5, exclude=form), expected)
    assert_array_equal(search(QUERIES, 5, exclude=best).ids, search(QUERIES, 10).ids[:, 5:])
    ragged = search(QUERIES[:3], 2, exclude=[[], best[1, :2], {int(best[2, 0])}])
    assert_array_equal(ragged.ids, [best[0, :2], best[1, 2:4], best[2, 1:3]])


def test_the_result_has_the_shape_of_the_queries(table):
    ones = np.ones(WIDTH)
    assert table("few").search(ones).ids.tolist() == [3, 4, 5]
    assert table("few").search(np.ones((2, 4, WIDTH)), 2).ids.shape == (2, 4, 2)
    assert table("few").search(np.ones((0, WIDTH))).ids.shape == (0, 0)
    assert table("empty").search([ones]).ids.shape == (1, 0)
    ids, scores = table("few").search([ones, ones], exclude=[[3, 4], [4]])
    assert ids.tolist() == [[5, -1], [3, 5]]
    assert scores.tolist() == [[WIDTH, -np.inf], [WIDTH, WIDTH]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"queries": np.ones(WIDTH + 1)}, "12 values"),
        ({"queries": np.full(WIDTH, np.nan)}, "NaN"),
        ({"k": 0}, "k must"),
        ({"k": -1}, "k"),
        ({"k": MOST // 2 + 1}, str(MOST)),
        ({"metric": "l2"}, "cosine"),
        ({"exclude": [[1], [2], [3]]}, "one for each"),
        ({"exclude": [1.5]}, "excluded"),
        ({"exclude": np.arange(MOST + 1)}, str(MOST)),
    ],
)
def test_a_bad_search_says_why(table, arguments, cause):
    with pytest.raises(tk.InvalidArgumentError, match=cause):
        table("items").search(**{"queries": QUERIES[:2], **arguments})


def test_the_largest_search_is_answered(table):
    queries = np.ones((MOST // 4096, WIDTH), np.float32)
    found = table("items").search(queries, 4096, exclude=np.arange(MOST) + 2**62)
    assert_same([each[-1:] for each in found], nearest(IDS, TIED, queries[:1], 4096))


def random_update(random, table):
    def some(most):
        return random.choice(3000, random.choice([0, 1, most]), replace=False)

    stepped, assigned = some(900), some(100)
    update = {"gradients": {table: (stepped, whole(random, len(stepped)))}}
    if random.random() < 0.3:
        update |= {"assign": {table: (assigned, whole(random, len(assigned)))}}
        update |= {"delete": {table: some(300)}}
    return update


def everything(client, table):
    rows = client.get_model()[table.name]
    return nearest(rows.ids, rows.weights, QUERIES[:2], 3000)


RETENTIONS = [
    tk.Retention(),
    tk.Retention(evict_after=3),
    tk.Retention(max_rows=1024),
    tk.Retention(admit_after=2, evict_after=6),
]


@pytest.mark.parametrize("retention", RETENTIONS)
def test_the_step_before_the_newest_can_be_searched(sync_client, retention):
    random, table = np.random.default_rng(1), declare(sync_client, retention=retention)
    before = everything(sync_client, table)
    for _ in range(60):
        version = sync_client.push(**random_update(random, table))
        now = everything(sync_client, table)
        assert_same(table.search(QUERIES[:2], 3000, version=version - 1), before)
        assert_same(table.search(QUERIES[:2], 3000, version=version), now)
        before = now
    with pytest.raises(tk.NotFoundError, match="58"):
        table.search(QUERIES, version=58)


def test_a_search_sees_one_version_while_rows_are_pushed_and_evicted(program, tmp_path):
    expected, found, done = {}, [], threading.Event()

    def search(address, fixed):
        reader = tk.connect(address)
        table = declare(reader, retention=retention)
        while not done.is_set():
            version = reader.pull({table: [0]}).version if fixed else None
            try:
                found.append((version, table.search(QUERIES[:2], 3000, version=version)))
            except tk.NotFoundError:  # Training has gone two steps on.
                assert fixed

    retention, random = tk.Retention(evict_after=4), np.random.default_rng(2)
    with tk.LocalCluster(ps=1, mode="sync", job_dir=tmp_path, keep_checkpoints=0) as cluster:
        client = tk.connect(cluster.address)
        table = declare(client, retention=retention)
        expected[0] = everything(client, table)
        client.checkpoint()
        with serving(program, tmp_path, "--follow") as server, ThreadPoolExecutor() as pool:
            places = (cluster.address, False), (cluster.address, True), (server["address"], False)
            searchers = [pool.submit(search, *place) for place in places]
            try:
                while len(expected) < 200 or len({version for version, _ in found}) < 20:
                    assert not any(searcher.done() for searcher in searchers)
                    version = client.push(**random_update(random, table))
                    expected[version] = everything(client, table)
                    if version % 40 == 0:
                        client.checkpoint()
            finally:
                done.set()
                for searcher in searchers:
                    searcher.result()
            served = declare(tk.connect(server["address"]), retention=retention)
            for source in table, served:
                assert_same(source.search(QUERIES[:2], 3000, version=40), expected[40])
    versions = {ids.tobytes() + scores.tobytes() for ids, scores in expected.values()}
    for version, (ids, scores) in found:
        assert ids.tobytes() + scores.tobytes() in versions
        if version is not None:
            assert_same((ids, scores), expected[version])


def test_a_dropped_table_cannot_be_searched(client):
    table = declare(client)
    client.drop_table("items")
    with pytest.raises(tk.Error, match="dropped"):
        table.search(QUERIES)
