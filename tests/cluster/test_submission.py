"""Submitting through a proxy that spoils some of the real API server's answers."""

import contextlib
import http.client
import http.server
import json
import subprocess
import threading

from harness import run

CONFLICT = {
    "kind": "Status",
    "reason": "Conflict",
    "message": 'Operation cannot be fulfilled on resourcequotas "q": the object has been modified',
}


@contextlib.contextmanager
def spoiling(space, faults):
    """Yields a kubeconfig. `faults` maps a plural to the status that its first POST gets.

    A 504 comes after the object has been stored, and a 409 instead.
    """

    class Proxy(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            plural = self.path.partition("?")[0].rpartition("/")[2]
            fault = faults.pop(plural, None) if self.command == "POST" else None
            code, answer = fault, json.dumps(CONFLICT).encode()
            if fault != 409:
                with contextlib.closing(http.client.HTTPConnection(upstream)) as api:
                    api.request(self.command, self.path, body, {"Content-Type": "application/json"})
                    reply = api.getresponse()
                    code, answer = (fault, b"") if fault else (reply.status, reply.read())
            self.send_response(code)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_DELETE = relay

    command = ["kubectl", "--kubeconfig", space.kubeconfig, "proxy", "--port=0"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kubectl,
        http.server.HTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        upstream = kubectl.stdout.readline().split()[-1]
        threading.Thread(target=proxy.serve_forever).start()
        try:
            config = json.loads(space.kubeconfig.read_text())
            config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{proxy.server_port}"}
            config["users"][0]["user"] = {}
            path = space.folder / "spoiling.kubeconfig"
            path.write_text(json.dumps(config))
            yield path
        finally:
            proxy.shutdown()
            kubectl.kill()


def assert_submitted_in_spite_of(job, faults):
    with spoiling(job.space, faults) as kubeconfig:
        run(*job.command("cluster", "--mode", "async", "--detach", "--kubeconfig", kubeconfig))
    assert faults == {}
    (owner,) = job.space.get("secret", job.name)["metadata"]["ownerReferences"]
    assert owner["uid"] == job.space.get("job", job.name)["metadata"]["uid"]


def test_a_lost_answer_leaves_a_job_with_its_secret(job):
    assert_submitted_in_spite_of(job, {"jobs": 504, "secrets": 504})


def test_a_quotas_conflict_is_retried(job):
    assert_submitted_in_spite_of(job, {"jobs": 409, "secrets": 409})
