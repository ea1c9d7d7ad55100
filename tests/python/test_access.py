"""Who gets in on loopback, and what a job does with more clients than it has descriptors for."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request

import pytest

import tensorkeep as tk

OTHER_USER = 54321

# Prints what became of each address. It changes user once all that it needs is loaded.
CALLER = f"""
import encodings.idna, http.client, os, sys, grpc
os.setuid({OTHER_USER})
token, *addresses = sys.argv[1:]
headers = {{"authorization": "Bearer " + token}} if token else {{}}
for address in addresses:
    host, _, path = address.removeprefix("http://").partition("/")
    if address.startswith("http://"):
        connection = http.client.HTTPConnection(host, timeout=60)
        connection.request("GET", "/" + path, headers=headers)
        print(connection.getresponse().status)
        continue
    with grpc.insecure_channel(host, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary("/tensorkeep.v1." + path)(b"", 60, list(headers.items()))
            print("OK")
        except grpc.RpcError as error:
            print(error.code().name)
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")


def as_other_user(*addresses, token=""):
    command = [sys.executable, "-c", CALLER, token, *addresses]
    return subprocess.check_output(command, text=True, timeout=300).split()


def fetch(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=60) as reply:
        return reply.read().decode()


@contextlib.contextmanager
def running(*command):
    folder = tempfile.TemporaryDirectory()
    command = [*command, "--json"]
    with folder, subprocess.Popen(command, cwd=folder.name, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["address"]
        finally:
            process.kill()


def status_of(program, job_dir):
    return json.loads(subprocess.check_output([program, "status", "--job-dir", job_dir, "--json"]))


def shard_address(job_dir):
    log = job_dir / "logs/ps-0.log"
    eventually(lambda: "serving on " in log.read_text())
    return log.read_text().rpartition("serving on ")[2].split()[0]


def eventually(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def bump(client):
    table = client.embedding_table("t", 1, tk.SGD(lr=1), tk.Constant(0))
    client.push({table: ([1], [[-1]])})
    return table.pull([1])[0, 0]


@needs_root
def test_another_user_gets_nothing_from_any_port(program, client, cluster, tmp_path):
    job = tmp_path / "job"
    bump(client)
    client.checkpoint()
    page = status_of(program, job)["page"]
    with running(program, "serve", "--job-dir", job) as served:
        calls = [
            f"{cluster.address}/Cluster/GetCluster",
            f"{shard_address(job)}/Shard/Describe",
            f"{served}/Cluster/GetCluster",
            f"{cluster.address}/Control/Stop",
        ]
        assert as_other_user(page, page + "metrics", *calls) == (
            ["403"] * 2 + ["UNAUTHENTICATED"] * 4
        )
    assert bump(client) == 2
    assert "tensorkeep_job_version" in fetch(page + "metrics")


@needs_root
def test_a_token_lets_another_user_in(program, tmp_path):
    (tmp_path / "token").write_text("secret")
    flags = ["--job-dir", tmp_path / "job", "--token-file", tmp_path / "token"]
    with running(program, "cluster", "--mode=async", *flags) as address:
        page = status_of(program, tmp_path / "job")["page"]
        asked = [f"{address}/Cluster/GetCluster", page + "metrics"]
        assert as_other_user(*asked, token="secret") == ["OK", "200"]
        assert as_other_user(*asked) == ["UNAUTHENTICATED", "401"]


def test_metrics_on_every_interface_are_on_ipv6_too(program, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6")
    flags = ["--job-dir", tmp_path, "--listen-host=0.0.0.0", "--advertise-host=127.0.0.1"]
    with running(program, "cluster", "--mode=async", *flags):
        page = status_of(program, tmp_path)["page"]
        for host in ("127.0.0.1", "[::1]"):
            with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
                fetch(page.replace("127.0.0.1", host) + "metrics")
            refusal.value.close()


def fill(address, clients):
    """Adds clients until one is refused, and returns that error."""
    for _ in range(128):
        try:
            clients.append(tk.connect(address, timeout=30, connect_timeout=30))
            bump(clients[-1])
        except tk.Error as error:
            return error
    return None


def test_a_full_job_refuses_the_surplus_and_goes_on_with_its_own_work(program, tmp_path):
    command = ["prlimit", "--nofile=128", program, "cluster", "--mode=async", "--job-dir", tmp_path]
    with running(*command) as address:
        clients = []
        refusal = fill(address, clients)
        assert isinstance(refusal, tk.ResourceExhaustedError)
        assert "too many clients for its 128 file descriptors" in str(refusal)
        count = bump(clients[0])
        clients[0].checkpoint()
        assert "tensorkeep_job_version" in fetch(status_of(program, tmp_path)["page"] + "metrics")

        # The new shard needs connections to the master, and so do the commands.
        subprocess.run([program, "restart", "ps", "0", "--job-dir", tmp_path], check=True)
        eventually(lambda: status_of(program, tmp_path)["nodes"][1]["restarts"] == 1)
        assert bump(clients[0]) == count + 1

        while clients:
            clients.pop().close()

        def bump_anew():
            with contextlib.suppress(tk.ResourceExhaustedError), tk.connect(address) as client:
                return bump(client)

        assert eventually(bump_anew) == count + 2

        # Connections that say nothing take even the spare descriptors, but only for a while.
        host, _, port = address.partition(":")
        with contextlib.ExitStack() as silent:
            for _ in range(128):
                silent.enter_context(socket.create_connection((host, int(port))))
            subprocess.run([program, "stop", "--job-dir", tmp_path], check=True)


def test_a_soft_limit_refuses_no_one(program):
    with running("prlimit", "--nofile=64:1024", program, "cluster", "--mode=async") as address:
        clients = []
        assert fill(address, clients) is None
        for client in clients:
            client.close()
