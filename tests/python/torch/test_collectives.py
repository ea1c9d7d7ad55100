"""Only those who have a group's whole address, from the master, can take part in it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

import tensorkeep as tk
from tensorkeep.torch._all_reduce import collectives
from tensorkeep.torch._all_reduce.collectives import Collectives, GroupFailedError

MASTER = "127.0.0.1:1"  # Only its route is looked up.
TIMEOUT = 120


@pytest.fixture
def member():
    with contextlib.ExitStack() as made:
        yield lambda backend="gloo": made.enter_context(
            contextlib.closing(Collectives(backend, TIMEOUT, MASTER))
        )


def test_knowing_where_the_store_listens_is_not_enough_to_join(member):
    first, second, stranger = member(), member(), member()
    # The first's host and port, after whatever the stranger's own address has before those.
    port = first.address.rpartition(":")[2]
    guessed = f"{stranger.address.rpartition(':')[0]}:{port}"

    def total(group, rank):
        group.connect(first.address, rank, 2)
        values = torch.tensor([rank + 1.0])
        group.sum(values)
        return values.item()

    with ThreadPoolExecutor() as pool:
        led = pool.submit(total, first, 0)
        with pytest.raises(GroupFailedError, match="lacks the group's secret"):
            stranger.connect(guessed, 1, 2)
        assert (total(second, 1), led.result()) == (3, 3)


def test_a_connection_to_gloo_without_the_proof_fails_the_group(member):
    first = member()
    # One who has connected to gloo in a member's place, and can only repeat what it is sent.
    impostor = member(lambda store, rank, size, _: first._make_gloo(store, rank, size))
    with ThreadPoolExecutor() as pool:
        led = pool.submit(first.connect, first.address, 0, 2)
        impostor.connect(first.address, 1, 2)
        heard = torch.zeros(32, dtype=torch.uint8)
        impostor._group.recv([heard], 0, 0).wait()
        impostor._group.send([heard], 0, 0).wait()
        with pytest.raises(GroupFailedError, match="rank 1 is no member"):
            led.result()


def test_beyond_loopback_another_backend_needs_a_job_that_is_insecure(member, monkeypatch):
    monkeypatch.setattr(collectives, "_own_ip", lambda *_: "127.0.0.2")
    monkeypatch.setenv("TENSORKEEP_TOKEN_FILE", "token")
    with pytest.raises(tk.InvalidArgumentError, match="--insecure"):
        member("nccl")
    assert "127.0.0.2:" in member("gloo").address
    monkeypatch.setenv("TENSORKEEP_TOKEN_FILE", "")
    assert "127.0.0.2:" in member("nccl").address


def test_a_backends_store_answers_as_torchs_own_does(member, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    stores = []
    group = member(lambda store, *_: stores.append(store))
    group.connect(group.address, 0, 1)

    def use(inner):
        store = torch.distributed.PrefixStore("p", inner)  # So that the calls come from C++.
        store.set("a", b"\x00\xff\n")
        with pytest.raises(RuntimeError):
            store.wait(["a", "absent"], timedelta(milliseconds=1))
        return [
            store.get("a"),
            [store.add("n", 2), store.add("n", 3), store.get("n")],
            [store.compare_set("c", *pair) for pair in (("x", "y"), ("", "y"), ("x", "z"))],
            [store.check(["a", "n"]), store.check(["a", "absent"])],
            [store.delete_key("a"), store.delete_key("a"), store.num_keys()],
        ]

    assert use(stores[0]) == use(torch.distributed.HashStore())
