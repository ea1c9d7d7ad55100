"""Scores over HTTP with the newest checkpoint of ranker.py.

MODEL=run gunicorn --workers 2 --threads 4 ranker_server:app
"""

import os

import torch
from flask import Flask, request
from flask.typing import ResponseReturnValue
from ranker import Ranker

import tensorkeep as tk

torch.set_num_threads(1)  # The server's workers and threads share the cores.
with torch.device("meta"):
    model = Ranker()
model = tk.torch.load(model, os.environ["MODEL"], follow=True)
app = Flask(__name__)


@app.post("/score")
def score() -> ResponseReturnValue:
    try:
        items = torch.tensor(request.get_json()["items"])
        users = torch.tensor(request.get_json()["user"]).expand(len(items))
        with torch.inference_mode():
            scores = model(users, items).sigmoid()
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError) as error:
        return {"error": repr(error)}, 400
    return {"scores": scores.tolist(), "version": tk.torch.last_version(model)}
