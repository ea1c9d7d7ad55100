import json

from harness import A9A, node, until


def error_of(done, code=1):
    assert done.returncode == code, done.stderr
    error = json.loads(done.stdout)["error"]
    assert error.splitlines()[0] in done.stderr
    return error


def test_a_bad_image_is_named(job):
    done = job.submit(
        "train", "--json", "--pull-policy", "master:Never", image="localhost/none:1", check=False
    )
    assert "ErrImageNeverPull" in error_of(done)
    assert "localhost/none:1" in error_of(done)
    assert job.parts() == []

    done = job.submit("train", "--json", "--worker-image", "Not An Image", check=False)
    assert "cannot start: InvalidImageName" in error_of(done)


def test_a_command_that_is_not_in_the_image_is_named(job):
    error = error_of(job.submit("train", "--json", "--", "no-such-program", check=False))
    assert "could not be started" in error
    assert "no-such-program" in error


def test_a_failed_command_shows_its_log(job):
    done = job.submit("train", "--json", "--", "sh", "-c", "echo the cause; exit 3", check=False)
    assert "exited with code 3" in error_of(done)
    assert "\n  the cause" in done.stderr


def test_an_unschedulable_shard_shows_in_status_and_fails_the_job_in_time(job):
    follower = job.follow("train", "--json", "--requests", "ps:cpu=9999", "--pending-timeout", "15")
    job.await_status(
        "its reason", lambda s: any("Insufficient cpu" in n.get("reason", "") for n in s["nodes"])
    )
    assert "Insufficient cpu" in job.control("status").stdout
    error = error_of(follower.wait())
    assert "ps-0 has not started in 15s" in error
    assert "Insufficient cpu" in error


def test_a_master_that_cannot_start_shows_why_and_can_be_stopped(job):
    for flags, cause in (
        (["--requests", "master:memory=9Pi"], "Insufficient memory"),
        (["--service-account", "nobody"], 'serviceaccount "nobody" not found'),
        (["--volume", "configmap:absent:/absent"], 'configmap "absent" not found'),
    ):
        job.submit("train", "--detach", *flags)
        until(cause, lambda cause=cause: cause in node(job.status(), "master").get("reason", ""))
        job.control("stop")
        assert job.parts() == []


def test_a_missing_permission_is_named(job):
    stranger = job.space.add_user("stranger")
    done = job.submit("train", "--json", "--kubeconfig", stranger, check=False)
    assert 'cannot get resource "jobs"' in error_of(done)

    done = job.submit("train", "--json", "--service-account", "stranger", check=False)
    assert 'cannot create resource "configmaps"' in error_of(done)
    assert "deploy/rbac.yaml" in error_of(done)


def train_too_wide(job, *flags):
    wide = ["--model", "deepfm", "--dim", "256", "--hidden", "4096,1024", "--optimizer", "adam"]
    return job.submit("train", "--json", *A9A, *wide, "--batch-size", "8", *flags, check=False)


def test_running_out_of_memory_is_named_and_ends_the_job(job):
    done = train_too_wide(job, "--limits", "ps:memory=48Mi", "--memory-budget", "8GiB")
    assert "ps-0" in error_of(done)
    assert "ran out of memory" in error_of(done)
    assert job.status()["conditions"][-1]["reason"] == "OutOfMemory"


def test_a_shard_keeps_to_its_pods_memory_limit(job):
    done = train_too_wide(job, "--limits", "ps:memory=128Mi")
    assert "of its budget of 128 MiB" in error_of(done)
    assert all(each["restarts"] == 0 for each in job.status()["nodes"])


def test_bad_input_keeps_its_exit_code(job):
    done = job.submit("train", "--json", "--data", "/ml/absent.csv", check=False)
    assert "/ml/absent.csv" in error_of(done, code=2)
    assert job.status()["state"] == "Failed"
