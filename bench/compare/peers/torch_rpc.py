"""A parameter server on torch.distributed.rpc. Its tables have a fixed size, so it is given row
numbers."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import rpc

from ..arithmetic import EPSILON, Ints, gradient_pattern
from ..model import Model
from .serving import Json, serve, server_process


class Parameters:
    """Lives on the server. Its sparse Adagrad skips torch.optim's slower sparse tensors."""

    def __init__(self, rows: int, width: int, learning_rate: float) -> None:
        self.weights = torch.zeros(rows, width)
        self.squares = torch.zeros(rows, width)
        self.learning_rate = learning_rate


def pull(held: Any, rows: torch.Tensor | None) -> torch.Tensor:
    weights: torch.Tensor = held.local_value().weights
    return weights if rows is None else weights.index_select(0, rows)


def push(held: Any, rows: torch.Tensor, gradients: torch.Tensor) -> None:
    parameters = held.local_value()
    squares = parameters.squares.index_select(0, rows).addcmul_(gradients, gradients)
    parameters.squares.index_copy_(0, rows, squares)
    weights = parameters.weights.index_select(0, rows)
    weights.addcdiv_(gradients, squares.sqrt_().add_(EPSILON), value=-parameters.learning_rate)
    parameters.weights.index_copy_(0, rows, weights)


def push_dense(held: Any, gradient: torch.Tensor) -> None:
    parameters = held.local_value()
    torch._fused_adagrad_(
        [parameters.weights],
        [gradient],
        [parameters.squares],
        [torch.ones(())],  # The step count matters only to a decaying rate.
        lr=parameters.learning_rate,
        lr_decay=0,
        weight_decay=0,
        eps=EPSILON,
        maximize=False,
    )


class RemoteParameters:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._held = rpc.remote(
            "server", Parameters, (sum(model.rows), model.width, model.learning_rate)
        )

    def prepare(self, batches: Ints, request: Json) -> Callable[[int], object]:
        count = self._model.rows[0] if self._model.dense else batches.shape[1]
        gradients = torch.from_numpy(gradient_pattern(count, self._model.width))
        # Copies, because RPC sends a view's whole storage.
        tensors = [torch.tensor(batch) for batch in batches]

        def dense_step(number: int) -> None:
            self._call(pull, None)
            self._call(push_dense, gradients)

        def table_step(number: int) -> None:
            distinct, positions = torch.unique(tensors[number], return_inverse=True)
            if request.get("repeats"):
                self._call(pull, distinct).index_select(0, positions)
            else:
                self._call(pull, tensors[number])
            sums = torch.zeros(len(distinct), self._model.width)
            self._call(push, distinct, sums.index_add_(0, positions, gradients))

        return dense_step if self._model.dense else table_step

    def read(self, rows: Ints) -> object:
        return self._call(pull, torch.from_numpy(rows)).numpy()

    def _call(self, function: Callable[..., object], *arguments: object) -> Any:
        return rpc.rpc_sync("server", function, (self._held, *arguments))


def _join(name: str, rank: int, rendezvous: str) -> None:
    os.environ["TP_SOCKET_IFNAME"] = "lo"
    # Left to itself on one machine, it sends messages through shared memory and copies tensors
    # straight from the other process.
    tcp: dict[str, Any] = {"_transports": ["uv"], "_channels": ["basic"]}
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{rendezvous}", **(tcp if "ONLY_TCP" in os.environ else {})
    )
    rpc.init_rpc(  # type: ignore[no-untyped-call]
        name, rank=rank, world_size=2, rpc_backend_options=options
    )


def main() -> None:
    if len(sys.argv) > 1:
        _join("server", 0, sys.argv[1])
        signal.pause()
    with (
        tempfile.TemporaryDirectory() as folder,
        server_process(sys.executable, "-m", __spec__.name, f"{folder}/rendezvous"),
    ):
        _join("client", 1, f"{folder}/rendezvous")
        serve(RemoteParameters, {"torch": torch.__version__})
        rpc.shutdown(graceful=False)


if __name__ == "__main__":
    main()
