"""Throws seeded faults at a job with standbys, and checks it against counts that are kept here.

Writers add whole numbers through SGD at rate 1, so one lost or doubled push shows. No call may
fail, no read may be stale, and the job may never roll back.

    PYTHONPATH=build/release/python python tests/python/faults/harness.py --faults 1000
"""

import argparse
import collections
import json
import os
import random
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from datacenter import Datacenter
from jobs import wait_for

import tensorkeep as tk
from tensorkeep._cluster import PROGRAM

ROWS = 20_000
DENSE = 70_000  # Two slices.
WRITERS = 2


def declare(client):
    rule = tk.SGD(lr=1.0)
    return (
        client.embedding_table("counts", 4, rule),
        client.dense_tensor("pushes", np.zeros(DENSE, np.float32), rule),
    )


class Writer(threading.Thread):
    """Pushes without end. One row is its own, and counts its pushes."""

    def __init__(self, address, number, seed):
        super().__init__(daemon=True)
        self.counts = np.zeros(ROWS + WRITERS)
        self.pushes = self.dense_pushes = 0
        self.error = None
        self.stopping = False
        self._own = ROWS + number
        self._random = np.random.default_rng([seed, number])
        self._client = tk.connect(address, timeout=100)
        self._table, self._dense = declare(self._client)

    def run(self):
        try:
            while not self.stopping:
                self._push()
                self._read()
                time.sleep(0.002)  # Leaves the proxies some of the interpreter.
        except Exception as error:  # The main thread raises it.
            self.error = error
        finally:
            self._client.close()

    def _push(self):
        ids = np.append(self._random.integers(0, ROWS, 64), self._own)
        gradients = {self._table: (ids, np.full((len(ids), 4), -1, np.float32))}
        if self._random.random() < 0.05:
            gradients[self._dense] = np.full(DENSE, -1, np.float32)
        self._client.push(gradients)
        np.add.at(self.counts, ids, 1)
        self.pushes += 1
        self.dense_pushes += self._dense in gradients

    def _read(self):
        seen = self._client.pull({self._table: [self._own]})[self._table][0, 0]
        assert seen == self.pushes, f"read {seen} after {self.pushes} acknowledged pushes"


class Trial:
    def __init__(self, folder, mode, seed, flags):
        self.faults = collections.Counter()
        self.events = set()
        self._random = random.Random(seed)
        self._job = folder / "job"
        self._errors = (folder / "master.log").open("a")
        self._datacenter = Datacenter(folder)
        self._command = [PROGRAM, "cluster", "--ps=2", "--standbys=1", f"--mode={mode}"]
        self._command += [f"--job-dir={self._job}", f"--node-wrapper={self._datacenter.wrapper}"]
        self._command += ["--checkpoint-every=150", "--keep-checkpoints=2", "--max-restarts=1000"]
        self._command += flags
        self._scaling = None
        self._writers = []
        self._start_master()
        try:
            self._address = wait_for(lambda: self._status().get("address"), "the master")
            self._writers = [Writer(self._address, n, seed) for n in range(WRITERS)]
        except BaseException:
            self.close()
            raise
        for writer in self._writers:
            writer.start()

    def close(self):
        for writer in self._writers:
            writer.stopping = True
        for process in filter(None, [self._scaling, self._master]):
            process.kill()
            process.wait()
        self._datacenter.close()
        self._errors.close()

    def pushes(self):
        return sum(writer.pushes for writer in self._writers)

    def run(self, faults):
        """Each round starts from a calm job. Its later faults meet the recovery from the first."""
        while self.faults.total() < faults:
            self._await_calm()
            if self._random.random() < 0.25:
                self._scale()
                time.sleep(self._random.uniform(0, 0.6))
            if self._random.random() < 0.3:
                self._lose_a_disk()
            outage = 0
            for _ in range(self._random.randint(1, 3)):
                outage = max(outage, self._strike())
                time.sleep(self._random.choice([0, 0.003, 0.02, 0.2]))
            time.sleep(outage)
            self._heal()
        self._await_calm()
        self._check_model()

    def _start_master(self):
        self._master = subprocess.Popen(
            self._command,
            env=self._datacenter.environment,
            stdout=self._errors,
            stderr=self._errors,
        )

    def _status(self):
        for writer in self._writers:
            if writer.error:
                raise writer.error
        assert self._master.poll() is None, "the master has ended"
        path = self._job / "status.json"
        status = json.loads(path.read_text()) if path.exists() else {}
        self.events |= {(e["time"], e["reason"], e["message"]) for e in status.get("events", [])}
        assert not [event for event in self.events if event[1] == "RolledBack"]
        return status

    def _roles(self):
        """What the master has stored, if every standby is in step by that."""
        self._status()
        roles = json.loads((self._job / "replicas").read_text())
        incarnation = json.loads((self._job / "incarnation").read_text())
        in_step = all(shard.get("standby_in_step") for shard in roles["shards"])
        return roles if in_step and roles["incarnation"] == incarnation["id"] else None

    def _await_calm(self):
        def has_stayed_calm():
            before = wait_for(self._roles, "the standbys")
            goals = [writer.pushes + 20 for writer in self._writers]
            for writer, goal in zip(self._writers, goals, strict=True):
                wait_for(lambda w=writer, g=goal: self._status() and w.pushes >= g, "pushes")
            return self._roles() == before

        wait_for(has_stayed_calm, "calm")

    def _scale(self):
        if self._scaling is None or self._scaling.poll() is not None:
            shards = f"--ps={self._random.randint(1, 3)}"
            command = [PROGRAM, "scale", f"--job-dir={self._job}", shards]
            self._scaling = subprocess.Popen(command, stdout=self._errors, stderr=self._errors)

    def _choose(self):
        machines = [m for m in self._datacenter.running() if not m.abandoned]
        machines.sort(key=lambda machine: (machine.shard, machine.replica))
        return machines[int(self._random.random() * len(machines))] if machines else None

    def _lose_a_disk(self):
        """The other copy is all that is left, so it is spared until the master knows."""
        machine, before = self._choose(), self._roles()
        if before is None:
            return
        self.faults["deleted disk"] += 1
        machine.vanish()
        shards = before["shards"]
        if machine.shard < len(shards):
            serves = shards[machine.shard].get("primary", 0) // 2 == machine.replica // 2
            wait_for(lambda: not serves or self._roles() != before, "the master to notice")

    def _strike(self):
        """Returns how long the fault has to last."""
        kinds = {"kill": 8, "notice": 2, "freeze": 2, "cut from master": 2, "cut from all": 1}
        kinds |= {"cut from peers": 1, "kill master": 1}
        (kind,) = self._random.choices(list(kinds), list(kinds.values()))
        machine = self._choose()
        if machine is None:
            return 0
        self.faults[kind] += 1
        if kind == "kill master":
            self._master.kill()
            self._master.wait()
            self._start_master()
        elif kind == "kill":
            machine.process.kill()
        elif kind == "notice":
            machine.process.terminate()
        else:
            if kind == "freeze":
                machine.freeze()
            if kind in ("cut from master", "cut from all"):
                machine.uplink.up.clear()
            if kind in ("cut from peers", "cut from all"):
                machine.inbound.up.clear()
            return self._random.choice([0.3, 1.5, 2.2])  # Around the time that the master waits.
        return 0

    def _heal(self):
        """A process that has been replaced gets a moment to do harm."""
        machines = list(self._datacenter.machines)
        unreachable = [machine for machine in machines if not machine.reachable()]
        for machine in machines:
            machine.heal()
        if unreachable:
            time.sleep(0.3)
        for machine in unreachable:
            if machine.abandoned:
                machine.process.kill()

    def _check_model(self):
        for writer in self._writers:
            writer.stopping = True
            writer.join()
        self._status()
        with tk.connect(self._address) as client:
            table, dense = declare(client)
            model = client.pull({table: np.arange(ROWS + WRITERS), dense: None})
            assert model.version == self.pushes()
        counts = sum(writer.counts for writer in self._writers)
        np.testing.assert_array_equal(model[table], np.tile(counts[:, None], 4))
        np.testing.assert_array_equal(model[dense], sum(w.dense_pushes for w in self._writers))


def run(folder, mode, seed, faults, flags=()):
    """Returns how many faults and events of each kind there were, and how many pushes."""
    trial = Trial(folder, mode, seed, flags)
    try:
        trial.run(faults)
    finally:
        trial.close()
    events = collections.Counter(reason for _, reason, _ in trial.events)
    return trial.faults, events, trial.pushes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--per-job", type=int, default=100, help="the modes take turns")
    parser.add_argument("--seed", type=int, default=1, help="of the first job")
    arguments = parser.parse_args()
    os.environ["TENSORKEEP_NO_SHARED_MEMORY"] = "1"  # It would pass the proxies by.
    faults, events, pushes = collections.Counter(), collections.Counter(), 0
    seed = arguments.seed
    while faults.total() < arguments.faults:
        mode = "sync" if seed % 2 else "async"
        folder = Path(tempfile.mkdtemp(prefix="tensorkeep-faults-"))
        print(f"seed {seed}, {mode}, in {folder}", flush=True)
        more = run(folder, mode, seed, min(arguments.per_job, arguments.faults - faults.total()))
        faults, events, pushes = faults + more[0], events + more[1], pushes + more[2]
        shutil.rmtree(folder)  # That of a failure stays.
        seed += 1
    print(f"{faults.total()} faults and {pushes} pushes: nothing lost or doubled, and no rollback")
    print(dict(faults), dict(events), sep="\n")


if __name__ == "__main__":
    main()
