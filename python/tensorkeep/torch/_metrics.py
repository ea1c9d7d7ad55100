"""Metrics that can be summed over workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from tensorkeep._errors import InvalidArgumentError

Totals = npt.NDArray[np.float64]


@dataclass(frozen=True)
class Metric:
    """`measure(output, label)` gives an array for a batch, and `finish` reads their sum."""

    measure: Callable[[Any, Any], Any]
    finish: Callable[[Totals], Any]

    @staticmethod
    def mean(function: Callable[[Any, Any], torch.Tensor]) -> Metric:
        """The mean of all the elements that `function(output, label)` gives."""

        def measure(output: Any, label: Any) -> tuple[float, int]:
            values = _to_array(function(output, label))
            return float(values.sum()), values.size

        return Metric(measure, lambda totals: float(totals[0] / totals[1]))


Metrics = Mapping[str, Metric | Mapping[str, Metric]]
"""By name. For a model with several outputs: by output, then by name."""


class Scorer:
    """Applies metrics to the outputs that they are for."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics: dict[str, tuple[str | None, Metric]] = {}
        for key, value in metrics.items():
            if isinstance(value, Mapping):
                self._metrics.update({f"{key}/{name}": (key, m) for name, m in value.items()})
            else:
                self._metrics[key] = None, value
        for name, (_, metric) in self._metrics.items():
            if not isinstance(metric, Metric):
                raise InvalidArgumentError(f"the metric {name!r} must be a tk.torch.Metric")

    def measure(self, result: Any) -> dict[str, Totals]:
        if not isinstance(result, tuple) or len(result) != 2:
            raise InvalidArgumentError("an evaluation's function returns a tuple (output, label)")
        outputs, labels = result
        sums = {}
        for name, (key, metric) in self._metrics.items():
            if key is None:
                sums[name] = _to_array(metric.measure(outputs, labels))
            elif isinstance(outputs, Mapping) and key in outputs:
                label = labels[key] if isinstance(labels, Mapping) else labels
                sums[name] = _to_array(metric.measure(outputs[key], label))
            else:
                raise InvalidArgumentError(f"the metric {name!r} needs an output named {key!r}")
        return sums

    def finish(self, sums: Mapping[str, Totals]) -> dict[str, Any]:
        return {name: metric.finish(sums[name]) for name, (_, metric) in self._metrics.items()}


def _to_array(values: Any) -> Totals:
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().double().numpy()
    if isinstance(values, tuple | list):
        return np.array([_to_array(value) for value in values])
    return np.asarray(values, dtype=np.float64)
