import json

from harness import node, pods_of, until

IDLE = ["--", "sh", "-c", 'echo "rank $TENSORKEEP_RANK of $GREETING"; exec sleep 3600']


def pod(job, name):
    return job.space.get("pod", name)


def test_scale_restart_logs_and_priorities(job):
    space = job.space
    high = f"{space.name}-high"
    space.create("PriorityClass", high, api="scheduling.k8s.io/v1", value=10)
    flags = ["--detach", "--high-priority-class", high, "--env", "worker:GREETING=$(HOME)"]
    assert job.submit("train", *flags, *IDLE).stdout == f"{job.name}\n"
    job.await_running(4)

    job.control("scale", "--workers", "3")
    before = job.await_running(5)
    job.control("restart", "worker", "0")
    job.await_status("its successor", lambda status: node(status, "worker")["id"] == 3)
    status = job.await_running(5)
    classes = [pod(job, name)["spec"].get("priorityClassName") for name in pods_of(status)[2:]]
    assert classes == [high, None, high]
    assert pods_of(status)[3:] == pods_of(before)[3:]
    until("a line", lambda: job.control("logs", "worker", "3").stdout == "rank 0 of $(HOME)\n")
    assert "ps-0      | " in job.control("logs", "--tail", "1").stdout

    refused = job.control("restart", "worker", "0", check=False)
    assert refused.returncode == 2
    assert "worker-0 is not running" in refused.stderr

    space.kubectl("delete", "job", job.name, "--wait=false")
    until("its pods to go", lambda: job.parts() == [])


def test_kubectl_accepts_a_dry_run(job, tmp_path):
    template = tmp_path / "pod.yaml"
    template.write_text("spec:\n  containers:\n    - {name: tensorkeep, workingDir: /ml}\n")
    flags = ["--dry-run", "--epochs", "1", "--pod-template", template, "--clean-pods", "none"]
    flags += ["--pod-label", "team=ads", "--tensorboard", job.space.image]
    yaml = job.submit("train", "--data", "a9a", *flags).stdout
    assert job.parts() == []

    job.space.kubectl("apply", "--validate=strict", "-f", "-", input=yaml)
    job.space.kubectl("wait", f"job/{job.name}", "--for=condition=Complete", "--timeout=200s")
    assert job.status()["state"] == "Succeeded"
    pods = {part["metadata"]["labels"]["tensorkeep.dev/role"]: part for part in job.parts("pod")}
    assert sorted(pods) == ["master", "ps", "tensorboard", "worker"]
    assert pods["ps"]["metadata"]["labels"]["team"] == "ads"
    assert "serving on" in job.control("logs", "ps").stdout
    assert f"{job.dir}/tensorboard" in pods["tensorboard"]["spec"]["containers"][0]["args"]

    assert json.loads(job.control("stop", "--json").stdout)["state"] == "Succeeded"
    assert job.parts() == []


def test_a_rank_that_has_succeeded_is_not_run_again_by_a_new_master(job):
    script = f"echo $TENSORKEEP_RANK >> {job.dir}/ran; "
    script += f"while [ $TENSORKEEP_RANK = 1 -a ! -e {job.dir}/go-on ]; do sleep 1; done"
    follower = job.follow("train", "--", "sh", "-c", script)
    states = ["Running", "Running", "Succeeded", "Running"]
    status = job.await_status("rank 0's end", lambda s: [n["state"] for n in s["nodes"]] == states)
    job.space.kubectl("delete", "pod", node(status, "master")["pod"], "--force", "--grace-period=0")
    job.await_status("a new master", lambda status: node(status, "master")["restarts"] == 1)
    job.space.put(f"{job.dir}/go-on", "")
    assert follower.wait().returncode == 0
    assert sorted(job.space.shell(f"grep . {job.dir}/ran").split()) == ["0", "1"]
