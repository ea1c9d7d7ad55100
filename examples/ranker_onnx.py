"""Writes the model of ranker.py as ONNX, from a job directory or an export.

python ranker_onnx.py run ranker.onnx
"""

import sys

import torch
from ranker import Ranker

import tensorkeep as tk

source, output = sys.argv[1:]
model = Ranker().eval()
model.load_state_dict(tk.torch.read_state_dict(model, source))

users, items = torch.tensor([0, 1]), torch.tensor([0, 1])
batch = {0: torch.export.Dim.DYNAMIC}
torch.onnx.export(
    model,
    (users, items),
    output,
    output_names=["logits"],
    dynamic_shapes=(batch, batch),
    dynamo=True,
)
