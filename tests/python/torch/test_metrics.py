"""The ready-made metrics, summed over batches, equal their definitions on the whole."""

import math

import pytest
import torch

import tensorkeep as tk
from tensorkeep.torch import Metric


def score(metric, outputs, labels):
    batches = zip(outputs.split(64), labels.split(64), strict=True)
    return metric.finish(sum(torch.as_tensor(metric.measure(*b)).double() for b in batches).numpy())


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_auc_is_the_share_of_pairs_in_order(scale):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(2, (1000,), generator=generator).float()
    scores = scale * (labels + torch.randn(1000, generator=generator)).round(decimals=1)
    pairs = (scores[labels == 1][:, None] - scores[labels == 0]).sign()
    assert score(Metric.auc(), scores, labels) == pytest.approx((pairs.mean().item() + 1) / 2)
    with pytest.raises(tk.InvalidArgumentError, match="0 or 1"):
        score(Metric.auc(), scores, labels + 1)


def test_log_loss_takes_logits():
    logits, labels = torch.tensor([0.0, math.log(3)]), torch.tensor([1, 0])
    assert score(Metric.log_loss(), logits, labels) == pytest.approx(math.log(8) / 2)


def test_recall_and_ndcg_take_one_item_or_several():
    scores = torch.tensor([[4.0, 3, 2, 1]] * 3)
    one, several = torch.tensor([0, 1, 3]), torch.tensor([[0, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]])
    second = 1 / math.log2(3)
    assert score(Metric.recall(2), scores, one) == pytest.approx(2 / 3)
    assert score(Metric.recall(2), scores, several) == pytest.approx((1 / 3 + 1) / 2)
    assert score(Metric.ndcg(2), scores, one) == pytest.approx((1 + second) / 3)
    assert score(Metric.ndcg(2), scores, several) == pytest.approx((second / (1 + second) + 1) / 2)
