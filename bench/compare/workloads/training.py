"""DeepFM from end to end, by bench/deepfm_training.py, which fails if the two AUCs differ."""

import json
import os
import subprocess

from ..arena import Arena
from ..contenders import PYTHON_PATH
from ..paths import ROOT, python_of
from ..scale import QUICK, Scale
from ..section import Row, Section


def deepfm(arena: Arena, scale: Scale) -> Section:
    section = Section("DeepFM in sync mode, at 1,024 records a step")
    script = [str(python_of(None)), str(ROOT / "bench/deepfm_training.py")]
    script += [f"--rounds={arena.rounds}", *(["--quick"] if scale is QUICK else [])]
    environment = os.environ | {"PYTHONPATH": PYTHON_PATH}
    for batches, label in ((1, "1 minibatch of 1,024"), (4, "4 of 256, the default")):
        command = [*script, f"--batches-per-step={batches}"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode != 0:
            arena.failures[label] = f"it ended with code {done.returncode}: {done.stderr[-1500:]}"
            continue
        result = json.loads(done.stdout)
        figures = {
            "Records/s": result["tensorkeep_records_per_s"],
            "PyTorch's": result["pytorch_records_per_s"],
            "Ratio": result["ratio"],
            "AUC": result["tensorkeep_auc"],
            "PyTorch's AUC": result["pytorch_auc"],
            "Records/s of the whole command": result["tensorkeep_command_records_per_s"],
        }
        section.rows.append(Row(result["tensorkeep_flags"], label, figures))
        if batches == 4:
            section.at_least(2.5, f"DeepFM's records/s ÷ PyTorch's, as {label}", result["ratio"])
    return section
