"""What a client sends and trusts, as a stock gRPC server sees it."""

import contextlib
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import tensorkeep as tk

# A GetClusterReply: async mode, and one shard that is never called.
ONE_SHARD = b"\x0a\x04\x08\x02\x10\x01\x12\x0b127.0.0.1:0"


def get_cluster(request: bytes, context: grpc.ServicerContext) -> bytes:
    if dict(context.invocation_metadata()).get("authorization") != "Bearer secret":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "not that token")
    return ONE_SHARD


@contextlib.contextmanager
def master(tls: grpc.ServerCredentials | None = None) -> Iterator[str]:
    methods = {"GetCluster": grpc.unary_unary_rpc_method_handler(get_cluster)}
    service = grpc.method_handlers_generic_handler("tensorkeep.v1.Cluster", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    anywhere = "127.0.0.1:0"
    port = server.add_secure_port(anywhere, tls) if tls else server.add_insecure_port(anywhere)
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None).wait()


def self_signed(stem: Path) -> tuple[Path, Path]:
    cert, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=job"
    files = ["-out", cert, "-keyout", key]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    return cert, key


def test_the_token_comes_from_the_argument_or_else_the_environment(tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_text("secret\n")
    with master() as address:
        with pytest.raises(tk.AuthenticationError, match="not that token"):
            tk.connect(address)
        for given in (tk.Credentials(token="secret\n"), tk.Credentials(token_file=file)):
            assert tk.connect(address, credentials=given).shard_count == 1
        monkeypatch.setenv("TENSORKEEP_TOKEN_FILE", str(file))
        assert tk.connect(address).shard_count == 1
        with pytest.raises(tk.AuthenticationError):
            tk.connect(address, credentials=tk.Credentials())


def test_mutual_tls(tmp_path):
    cert, key = self_signed(tmp_path / "server")
    own_cert, own_key = self_signed(tmp_path / "client")
    pair = key.read_bytes(), cert.read_bytes()
    tls = grpc.ssl_server_credentials([pair], own_cert.read_bytes(), require_client_auth=True)
    given = {"token": "secret", "tls_cert": own_cert, "tls_key": own_key, "tls_server_name": "job"}
    with master(tls) as address:
        client = tk.connect(address, credentials=tk.Credentials(tls_ca=cert, **given))
        assert client.shard_count == 1
        with pytest.raises(tk.AuthenticationError, match="TLS"):
            tk.connect(address, credentials=tk.Credentials(tls_ca=own_cert, **given))


def test_bad_credentials_are_refused_without_showing_the_token(tmp_path):
    assert "secret" not in repr(tk.Credentials(token="secret"))
    with master() as address:
        for make in (
            lambda: "secret",
            lambda: tk.Credentials(token=" "),
            lambda: tk.Credentials(token=b"secret"),
            lambda: tk.Credentials(token="secret\x01"),
            lambda: tk.Credentials(token="secret", token_file=tmp_path),
            lambda: tk.Credentials(token="secret", tls_ca=tmp_path / "missing"),
        ):
            with pytest.raises(tk.InvalidArgumentError) as refusal:
                tk.connect(address, credentials=make())
            assert "secret" not in str(refusal.value)
