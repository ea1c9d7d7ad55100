import re

import deepfm
import numpy as np
import pytest
import torch
from test_staged_deepfm import exact_auc


def test_it_learns_and_its_file_loads_into_a_plain_model(launch, real_data):
    test = real_data / "adult.test"
    job = launch("--ps=2 --workers=2", "deepfm.py", real_data / "adult.data", test, "--output=out")
    assert job.result()["records"] == 3 * 32_561
    ids, labels = deepfm.read_adult(test).tensors
    scores = torch.from_numpy(np.loadtxt(job.folder / "out/scores.txt")).float()
    (printed,) = map(float, re.findall(r"AUC (.*),", job.logs()["worker-0"]))
    assert 0.9 < printed == pytest.approx(exact_auc(scores, labels), abs=2e-4)

    state = torch.load(job.folder / "out/deepfm.pt")
    table = state["features.weight"]
    plain = deepfm.DeepFM(torch.nn.Embedding(len(table["ids"]), deepfm.WIDTH)).eval()
    plain.load_state_dict({**state, "features.weight": table["rows"]})
    known = torch.isin(ids, table["ids"]).all(1)
    rows = torch.searchsorted(table["ids"], ids[known])
    torch.testing.assert_close(plain(rows).sigmoid(), scores[known])
