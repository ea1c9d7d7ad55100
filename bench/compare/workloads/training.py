"""DeepFM from end to end, which bench/deepfm.py measures. It fails if the two AUCs differ."""

import json
import os
import subprocess

from ..arena import Arena
from ..contenders import PYTHON_PATH
from ..paths import ROOT, python_of
from ..scale import QUICK, Scale
from ..section import Row, Section


def deepfm(arena: Arena, scale: Scale) -> Section:
    section = Section("DeepFM, from end to end")
    command = [str(python_of(None)), str(ROOT / "bench/deepfm.py"), f"--rounds={arena.rounds}"]
    if scale is QUICK:
        command.append("--quick")
    environment = os.environ | {"PYTHONPATH": PYTHON_PATH}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode != 0:
        arena.failures["deepfm"] = f"it ended with code {done.returncode}: {done.stderr[-1500:]}"
        return section
    result = json.loads(done.stdout)
    for key, label in (("tensorkeep", "Tensorkeep's built-in"), ("pytorch", "PyTorch in process")):
        figures = {"Records/s": result[f"{key}_records_per_s"], "AUC": result[f"{key}_auc"]}
        section.rows.append(Row(key, label, figures))
    speedup = result["tensorkeep_records_per_s"] / result["pytorch_records_per_s"]
    section.at_least(2, "DeepFM's records/s ÷ PyTorch's, to the same AUC", speedup)
    return section
