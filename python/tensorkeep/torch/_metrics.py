"""Metrics that can be summed over workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch.nn import functional

from tensorkeep._errors import InvalidArgumentError

Totals = npt.NDArray[np.float64]

_AUC_BINS = 1 << 14
_SMALL_SCORE, _LARGEST_SCORE = 1e-3, 1e4


@dataclass(frozen=True)
class Metric:
    """`measure(output, label)` gives an array for a batch, and `finish` reads their sum."""

    measure: Callable[[Any, Any], Any]
    finish: Callable[[Totals], Any]

    def __call__(self, output: Any, label: Any) -> Any:
        """The metric of one batch by itself."""
        return self.finish(_to_array(self.measure(output, label)))

    @staticmethod
    def mean(function: Callable[[Any, Any], torch.Tensor]) -> Metric:
        """The mean of all the elements that `function(output, label)` gives."""

        def measure(output: Any, label: Any) -> tuple[float, int]:
            values = _to_array(function(output, label))
            return float(values.sum()), values.size

        return Metric(measure, lambda totals: float(totals[0] / totals[1]))

    @staticmethod
    def log_loss() -> Metric:
        """The mean binary cross-entropy of logits, for labels from 0 to 1."""
        return Metric.mean(
            lambda logits, labels: functional.binary_cross_entropy_with_logits(
                logits.double().flatten(), labels.double().flatten(), reduction="none"
            )
        )

    @staticmethod
    def auc() -> Metric:
        """The area under the ROC curve, of logits or any scores, for labels of 0 and 1."""
        return Metric(_histograms, _area)

    @staticmethod
    def recall(k: int) -> Metric:
        """The share of a user's relevant items that are among the top `k`, as a mean over users.

        The output has a row of scores for each user. The label is the column of the one relevant
        item, or a row that is nonzero for each. Users without any are left out.
        """
        return _ranking(k, lambda hits, relevant: hits.sum(1) / relevant)

    @staticmethod
    def ndcg(k: int) -> Metric:
        """Normalized discounted cumulative gain in the top `k`. It takes what `recall` does."""

        def gain(hits: torch.Tensor, relevant: torch.Tensor) -> torch.Tensor:
            discounts = 1 / torch.arange(2, hits.shape[1] + 2, dtype=torch.float64).log2()
            return hits @ discounts / discounts.cumsum(0)[relevant.clamp(max=hits.shape[1]) - 1]

        return _ranking(k, gain)


def _histograms(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Histograms of the negatives' and positives' scores. Unlike areas, they can be summed."""
    scores, labels = scores.detach().cpu().double().flatten(), labels.cpu().flatten()
    if (
        scores.shape != labels.shape
        or scores.isnan().any()
        or ((labels != 0) & (labels != 1)).any()
    ):
        raise InvalidArgumentError("AUC takes one score, not NaN, for each label of 0 or 1")
    # The bins are narrowest near 0, and as wide in proportion to larger scores.
    reach = math.asinh(_LARGEST_SCORE / _SMALL_SCORE)
    places = ((scores / _SMALL_SCORE).asinh() / reach + 1) / 2
    bins = (places * _AUC_BINS).clamp(0, _AUC_BINS - 1).long()
    return torch.bincount(labels.long() * _AUC_BINS + bins, minlength=2 * _AUC_BINS).view(2, -1)


def _area(counts: Totals) -> float:
    """The share of pairs whose positive scores higher. A pair in one bin counts as half."""
    negatives, positives = counts
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan


def _ranking(k: int, score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> Metric:
    if k < 1:
        raise InvalidArgumentError(f"k must be at least 1, not {k}")

    def of_each_user(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        top = scores.topk(min(k, scores.shape[1])).indices
        if labels.shape == scores.shape:
            hits, relevant = labels.gather(1, top) != 0, labels.count_nonzero(1).cpu()
        else:
            hits, relevant = (
                top == labels.view(len(top), 1),
                torch.ones(len(top), dtype=torch.int64),
            )
        return score(hits.cpu().double(), relevant)[relevant > 0]

    return Metric.mean(of_each_user)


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
