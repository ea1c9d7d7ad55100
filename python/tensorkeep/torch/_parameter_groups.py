"""Sorts a model's parameters and tables into groups, each with one update rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tensorkeep._errors import InvalidArgumentError
from tensorkeep._optimizers import Optimizer as Rule
from tensorkeep.torch._embedding import TableModule


@dataclass
class Group:
    """All dense, or all tables."""

    rule: Rule
    dense: dict[str, nn.Parameter]
    tables: list[TableModule]
    options: dict[str, Any]
    """The optimizer's entry in `param_groups`."""

    @property
    def rate(self) -> float:
        return float(self.options["lr"])

    def check_unchanged(self) -> None:
        for name, declared in dataclasses.asdict(self.rule).items():
            if name != "lr" and self.options.get(name) != declared:
                raise InvalidArgumentError(
                    f"{name} has changed from {declared} to {self.options.get(name)}, but the "
                    "shards take only the learning rate anew at each step"
                )


def make_groups(
    model: nn.Module,
    dense: Rule | None,
    sparse: Rule | None,
    given: Iterable[Mapping[str, Any]],
    prefix: str,
) -> list[Group]:
    """The given groups in order, then the rest. Where one has both, dense ones precede tables."""
    tables = {id(m.handle): m for m in model.modules() if isinstance(m, TableModule)}
    unclaimed = {id(p): (prefix + name, p) for name, p in model.named_parameters()}
    claims = [(options, [_claim(unclaimed, p) for p in _parameters(options)]) for options in given]
    groups = []
    for options, members in [*claims, ({}, list(unclaimed.values()))]:
        its_dense = {name: p for name, p in members if id(p) not in tables}
        its_tables = [tables[id(p)] for _, p in members if id(p) in tables]
        if its_dense:
            _check_storable(its_dense)
            rule = _rule(options, dense, "dense", next(iter(its_dense)))
            groups.append(Group(rule, its_dense, [], _options(rule, its_dense.values(), options)))
        if its_tables:
            rule = _rule(options, sparse, "sparse", its_tables[0].name)
            handles = (module.handle for module in its_tables)
            groups.append(Group(rule, {}, its_tables, _options(rule, handles, options)))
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


def _check_storable(parameters: Mapping[str, nn.Parameter]) -> None:
    for name, parameter in parameters.items():
        if isinstance(parameter, nn.UninitializedParameter):
            raise InvalidArgumentError(f"{name!r} is lazy: give its module its sizes")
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


def _options(
    rule: Rule, parameters: Iterable[nn.Parameter], given: Mapping[str, Any]
) -> dict[str, Any]:
    name = {"name": given["name"]} if "name" in given else {}
    return {"params": list(parameters), **dataclasses.asdict(rule), **name}


def _check_shared_tables(groups: list[Group]) -> None:
    owners: dict[str, Group] = {}
    for group in groups:
        for module in group.tables:
            if owners.setdefault(module.name, group) is not group:
                raise InvalidArgumentError(
                    f"the modules that share the table {module.name!r} must be in one group"
                )
