"""The status page in headless Chromium. Screenshots go to $TENSORKEEP_SCREENSHOTS, if it is set."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import urllib.error
import urllib.request

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

import tensorkeep as tk

MARKUP = '<img src=x onerror="document.title=1">\\"{{x}}'


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1360,1500"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def until(browser, condition):
    return WebDriverWait(browser, 120, 0.1).until(lambda _: condition())


def text(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)


def points(browser, card):
    script = "return document.querySelector(arguments[0])?.points.length ?? 0"
    return browser.execute_script(script, f"{card} polyline")


def photograph(browser, name):
    if folder := os.environ.get("TENSORKEEP_SCREENSHOTS"):
        browser.save_screenshot(f"{folder}/{name}.png")


def status(program, job_dir):
    done = subprocess.run([program, "status", "--job-dir", job_dir, "--json"], capture_output=True)
    return json.loads(done.stdout) if done.returncode == 0 else {}


@contextlib.contextmanager
def running(browser, program, job_dir, *words):
    with subprocess.Popen([program, *words, "--job-dir", job_dir]) as master:
        try:
            until(browser, lambda: status(program, job_dir).get("state") == "Running")
            browser.get(status(program, job_dir)["page"])
            yield master
        finally:
            master.kill()


def test_it_shows_a_training_job_to_its_end(browser, program, tmp_path):
    job = tmp_path / "clicks"
    flags = "--model fm --ps 2 --epochs 1000 --eval-every 100 --checkpoint-every 200"
    with running(browser, program, job, "train", *flags.split()) as master:
        until(
            browser,
            lambda: min(points(browser, c) for c in ("#loss", "#throughput", "#metrics")) > 2,
        )
        assert (text(browser, "#name"), text(browser, "#state")) == ("clicks", "Running")
        assert "Evaluation: auc" in text(browser, "#metrics")
        assert text(browser, "#shards").count("MiB") >= 2
        until(browser, lambda: "Size" in text(browser, "#checkpoints"))

        shard = next(node for node in status(program, job)["nodes"] if node["name"] == "ps-1")
        os.kill(shard["pid"], signal.SIGKILL)
        until(browser, lambda: "ShardRecovered" in text(browser, "#events"))
        assert text(browser, "#nodes tbody tr:nth-child(3) td:last-child") == "1"
        assert browser.get_log("browser") == []
        photograph(browser, "training")

        master.send_signal(signal.SIGINT)
        until(browser, lambda: "The master has exited" in text(browser, "#notice"))
        assert "Stopped" in text(browser, "#conditions")
        assert text(browser, "#state") == "Suspended"


def test_it_needs_the_token_and_finds_the_next_master(browser, program, tmp_path):
    (tmp_path / "token").write_text("secret")
    job, words = (
        tmp_path / "job",
        ["cluster", "--mode", "async", "--token-file", tmp_path / "token"],
    )
    with running(browser, program, job, *words):
        for path in ("", "page.json", "metrics"):
            with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
                urllib.request.urlopen(browser.current_url + path)
            assert str(job).encode() not in refusal.value.read()
        field = browser.find_element(By.ID, "token")
        until(browser, field.is_displayed)
        field.send_keys("wrong\n")
        until(browser, browser.find_element(By.ID, "refusal").is_displayed)
        photograph(browser, "locked")
        field.send_keys("secret\n")
        until(browser, lambda: text(browser, "#state") == "Running")
    until(browser, lambda: text(browser, "#state") == "No master")
    with subprocess.Popen([program, *words, "--job-dir", job]) as master:
        try:
            until(browser, lambda: text(browser, "#state") == "Running")
        finally:
            master.kill()


def test_names_stay_text_in_pages_and_reach_no_path(browser, program, tmp_path):
    job = tmp_path / MARKUP
    with running(browser, program, job, "cluster", "--mode", "async"):
        client = tk.connect(status(program, job)["address"])
        for name in (MARKUP, "..", "$(id)"):
            client.push({client.embedding_table(name, 1, tk.SGD(lr=1)): ([1], [[1]])})
        client.checkpoint("best")
        until(browser, lambda: "best" in text(browser, "#checkpoints"))
        assert text(browser, "#name") == MARKUP
        assert browser.find_elements(By.TAG_NAME, "img") == []
        client.close()
    assert sorted(tk.open_checkpoint(job).tables) == sorted([MARKUP, "..", "$(id)"])
    assert list(tmp_path.iterdir()) == [job]
    assert not [path for path in job.rglob("*") if "img" in path.name or "(id)" in path.name]
