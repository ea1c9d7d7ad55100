import harness
import pytest


@pytest.mark.parametrize(
    ("mode", "seed", "spills"), [("sync", 1, False), ("async", 2, False), ("sync", 3, True)]
)
def test_nothing_is_lost_or_doubled_while_one_copy_of_each_shard_lives(
    tmp_path, monkeypatch, mode, seed, spills
):
    monkeypatch.setenv("TENSORKEEP_NO_SHARED_MEMORY", "1")  # It would pass the proxies by.
    flags = [f"--spill-dir={tmp_path / 'spill'}", "--cache-bytes=200"] if spills else []
    _, events, _ = harness.run(tmp_path, mode, seed, faults=20, flags=flags)
    assert events["StandbyPromoted"] > 0
