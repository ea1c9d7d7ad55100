import base64
import json
import ssl
import urllib.error
import urllib.request

import pytest
from harness import A9A, node, run

NAME = "tensorkeep.test"
RPC, HEALTH, METRICS = 7070, 7071, 9090


def certify(folder, name, *flags):
    new = ["openssl", "req", "-x509", "-days", "1", "-nodes", "-newkey", "rsa:2048"]
    run(
        *new,
        "-subj",
        f"/CN={name}",
        "-keyout",
        folder / f"{name}.key",
        "-out",
        folder / f"{name}.crt",
        *flags,
    )
    return folder / f"{name}.crt", folder / f"{name}.key"


class Guarded:
    """A job that trains for as long as the tests need it, behind a token and mutual TLS."""

    def __init__(self, job, folder):
        self.job = job
        self.ca, ca_key = certify(folder, "ca")
        self.other_ca, _ = certify(folder, "other")
        signed = ["-CA", self.ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
        self.cert, self.key = certify(
            folder, "node", *signed, "-addext", f"subjectAltName=DNS:{NAME},IP:127.0.0.1"
        )
        tls = [
            "--tls-cert",
            self.cert,
            "--tls-key",
            self.key,
            "--tls-ca",
            self.ca,
            "--tls-server-name",
            NAME,
            "--mutual-tls",
        ]
        job.submit(
            "train",
            "--detach",
            *A9A,
            "--epochs",
            "100000",
            "--workers",
            "1",
            "--limits",
            "worker:cpu=50m",
            *tls,
        )
        self.status = job.await_running(3, after=0)
        self.token = base64.b64decode(job.space.get("secret", job.name)["data"]["token"]).decode()

    def forwarded(self, role, *ports):
        return self.job.space.forwarded(node(self.status, role)["pod"], *ports)

    def grpcurl(self, *words, token=None, ca=None, check=True):
        flags = [
            "-cacert",
            ca or self.ca,
            "-cert",
            self.cert,
            "-key",
            self.key,
            "-connect-timeout",
            "20",
        ]
        flags += ["-H", f"authorization: Bearer {token}"] if token else []
        return run("grpcurl", *flags, *words, check=check)

    def scrape(self, address, token):
        context = ssl.create_default_context(cafile=self.ca)
        context.load_cert_chain(self.cert, self.key)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with opener.open(
            urllib.request.Request(f"https://{address}/metrics", headers=headers), timeout=60
        ) as reply:
            return reply.read().decode()


@pytest.fixture(scope="module")
def guarded(space, tmp_path_factory):
    job = space.job("guarded")
    try:
        yield Guarded(job, tmp_path_factory.mktemp("tls"))
    finally:
        job.discard()


@pytest.mark.parametrize(("role", "fewest"), [("master", 13), ("ps", 15)])
def test_every_rpc_refuses_a_missing_or_wrong_token(guarded, role, fewest, tmp_path):
    with guarded.forwarded(role, RPC) as (address,):
        descriptors = tmp_path / "protoset"
        guarded.grpcurl("-protoset-out", descriptors, address, "describe", token=guarded.token)
        services = guarded.grpcurl(address, "list", token=guarded.token).stdout.split()
        methods = [
            method
            for service in services
            for method in guarded.grpcurl("-protoset", descriptors, "list", service).stdout.split()
        ]
        assert len(methods) >= fewest
        for method in methods:
            for token in (None, guarded.token[:-1] + "!"):
                done = guarded.grpcurl(
                    "-protoset", descriptors, "-d", "{}", address, method, token=token, check=False
                )
                assert "Code: Unauthenticated" in done.stderr, method


def test_a_wrong_ca_and_a_caller_without_a_certificate_are_refused(guarded):
    # kubectl's forwarding may end with a connection that is reset, so each gets its own.
    with guarded.forwarded("master", RPC) as (address,):
        done = guarded.grpcurl(
            address, "list", token=guarded.token, ca=guarded.other_ca, check=False
        )
        assert "unknown authority" in done.stderr
    with guarded.forwarded("master", RPC) as (address,):
        flags = [
            "-cacert",
            guarded.ca,
            "-connect-timeout",
            "3",
            "-H",
            f"authorization: Bearer {guarded.token}",
        ]
        assert run("grpcurl", *flags, address, "list", check=False).returncode != 0


def test_grpcurl_calls_get_model(guarded):
    with guarded.forwarded("master", RPC) as (address,):
        request = json.dumps({"at": {"kind": "MINIMUM"}})
        done = guarded.grpcurl(
            "-d", request, address, "tensorkeep.v1.Cluster/GetModel", token=guarded.token
        )
    assert '"weights"' in done.stdout


def test_the_kubelet_finds_every_node_ready_without_a_token(guarded):
    selector = f"tensorkeep.dev/job={guarded.job.name}"
    guarded.job.space.kubectl(
        "wait", "pod", "-l", selector, "--for=condition=Ready", "--timeout=200s"
    )
    for part in guarded.job.parts("pod"):
        assert part["spec"]["containers"][0]["readinessProbe"]["grpc"]["port"] == HEALTH


@pytest.mark.parametrize(
    ("role", "series"),
    [
        ("master", "tensorkeep_job_version"),
        ("ps", "tensorkeep_shard_version"),
        ("worker", "tensorkeep_worker_records_total"),
    ],
)
def test_metrics_need_the_token_and_satisfy_promtool(guarded, role, series):
    with guarded.forwarded(role, METRICS) as (address,):
        text = guarded.scrape(address, guarded.token)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            guarded.scrape(address, None)
    assert run("promtool", "check", "metrics", input=text).stderr == ""
    (line,) = [line for line in text.splitlines() if line.startswith(series)]
    assert float(line.split()[-1]) > 0


def test_the_token_is_only_in_the_secret(guarded):
    job = guarded.job
    assert guarded.token not in json.dumps(job.parts("job,pod,service,configmap"))
    assert guarded.token not in job.control("logs").stdout
    assert job.space.shell(f"grep -rlF -e {guarded.token} {job.dir} || true") == ""
