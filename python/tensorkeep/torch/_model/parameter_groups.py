"""Sorts a model's parameters and tables into groups, each with one update rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._optimizers import Optimizer as Rule
from tensorkeep.torch._common.arrays import NO_IDS, to_floats
from tensorkeep.torch._common.read_only import check_is_trainable
from tensorkeep.torch._common.update import Update
from tensorkeep.torch._embedding import share_weights
from tensorkeep.torch._tables.gradient import parts_of
from tensorkeep.torch._tables.weight import TableWeight


@dataclass(eq=False)
class Group:
    rule: Rule
    dense: dict[str, nn.Parameter]
    tables: list[TableWeight]
    options: dict[str, Any]
    """The optimizer's entry in `param_groups`."""
    settings: Mapping[str, Any]
    """The values of `options` from which the rule was made."""

    @property
    def rate(self) -> float:
        return float(self.options["lr"])

    def parameters(self) -> list[tuple[str, torch.Tensor]]:
        return [*self.dense.items(), *((weight.table.name, weight) for weight in self.tables)]

    def check_unchanged(self) -> None:
        for name, declared in self.settings.items():
            if name != "lr" and self.options.get(name) != declared:
                raise InvalidArgumentError(
                    f"{name} has changed from {declared} to {self.options.get(name)}, but the "
                    "shards take only the learning rate anew at each step. OneCycleLR and CyclicLR "
                    "need cycle_momentum=False"
                )

    def add_row_gradients(self, update: Update) -> None:
        for weight in self.tables:
            if (gradient := weight.grad) is not None:
                stored = weight.table.stored
                parts = [(keys, to_floats(values)) for keys, values in parts_of(gradient)]
                # Even without rows, the table's count of steps moves as torch's does.
                update.gradients[stored] = parts or [(NO_IDS, np.empty(0, np.float32))]
                update.groups[stored] = self.options


def names_of(groups: Iterable[Group]) -> list[str]:
    return [name for group in groups for name, p in group.parameters() if p.numel() > 0]


def make_groups(
    model: nn.Module,
    dense: Rule | None,
    sparse: Rule | None,
    given: Iterable[Mapping[str, Any]],
    prefix: str,
) -> list[Group]:
    """The given groups in order, then the rest. Where one has both, dense ones precede tables."""
    check_is_trainable(model)
    unclaimed = {id(p): (prefix + name, p) for name, p in model.named_parameters()}
    claims = [(options, [_claim(unclaimed, p) for p in _parameters(options)]) for options in given]
    shared = share_weights(model)
    groups = []
    for options, members in [*claims, ({}, list(unclaimed.values()))]:
        its_dense = {name: p for name, p in members if id(p) not in shared}
        its_tables: list[Any] = list(
            {id(w): w for _, p in members if (w := shared.get(id(p))) is not None}.values()
        )
        if its_dense:
            check_storable(its_dense)
            rule = _rule(options, dense, "dense", next(iter(its_dense)))
            groups.append(_group(rule, its_dense, [], options))
        if its_tables:
            rule = _rule(options, sparse, "sparse", its_tables[0].table.name)
            groups.append(_group(rule, {}, its_tables, options))
    _check_shared_tables(groups)
    return groups


def _parameters(options: Mapping[str, Any]) -> Iterator[torch.Tensor]:
    if "params" not in options:
        raise InvalidArgumentError("a parameter group needs 'params'")
    given = options["params"]
    for item in [given] if isinstance(given, torch.Tensor | nn.Module) else given:
        yield from item.parameters() if isinstance(item, nn.Module) else [item]


def _claim(
    unclaimed: dict[int, tuple[str, nn.Parameter]], parameter: torch.Tensor
) -> tuple[str, nn.Parameter]:
    if id(parameter) not in unclaimed:
        raise InvalidArgumentError("a group's parameter is not the model's, or is given twice")
    return unclaimed.pop(id(parameter))


def check_storable(parameters: Mapping[str, nn.Parameter]) -> None:
    for name, parameter in parameters.items():
        if isinstance(parameter, nn.UninitializedParameter):
            raise InvalidArgumentError(f"{name!r} is lazy: give its module its sizes")
        if isinstance(parameter, TableWeight) or parameter.is_meta:
            raise InvalidArgumentError(
                f"the parameter {name!r} has no values here, as only an embedding's weight may"
            )
        if not parameter.is_floating_point():
            raise InvalidArgumentError(
                f"the parameter {name!r} is {parameter.dtype}: make it a float, or a buffer"
            )


def _rule(options: Mapping[str, Any], default: Rule | None, argument: str, member: str) -> Rule:
    rule = options.get("optimizer", default)
    if not isinstance(rule, Rule):
        raise InvalidArgumentError(
            f"{member!r} needs one of Tensorkeep's optimizers, as in {argument}=tk.Adagrad(lr=0.05)"
        )
    settings = {k: v for k, v in options.items() if k not in ("params", "optimizer", "name")}
    unknown = settings.keys() - {field.name for field in dataclasses.fields(rule)}
    if unknown:
        raise InvalidArgumentError(f"{type(rule).__name__} has no setting {min(unknown)!r}")
    return dataclasses.replace(rule, **settings)


def _group(
    rule: Rule, dense: dict[str, nn.Parameter], tables: list[TableWeight], given: Mapping[str, Any]
) -> Group:
    settings = dataclasses.asdict(rule)
    name = {"name": given["name"]} if "name" in given else {}
    options = {"params": [*dense.values(), *tables], **settings, **name}
    return Group(rule, dense, tables, options, settings)


def _check_shared_tables(groups: list[Group]) -> None:
    owners: dict[str, Group] = {}
    for group in groups:
        for name in (weight.table.name for weight in group.tables):
            if owners.setdefault(name, group) is not group:
                raise InvalidArgumentError(
                    f"the modules that share the table {name!r} must be in one group"
                )
