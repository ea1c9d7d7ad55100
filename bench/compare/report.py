"""The results as Markdown."""

from collections.abc import Iterable

from .driver import Json


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _table(header: list[str], rows: Iterable[list[str]]) -> list[str]:
    return [f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows]] + [""]


def _target_cells(target: Json) -> list[str]:
    value, bound = target["value"], target["bound"]
    goal = f"{target['sense']} {bound:g}"
    if value is None:
        return [target["what"], "not measured", goal, ""]
    met = value <= bound if target["sense"] == "at most" else value >= bound
    return [target["what"], _number(value), goal, "yes" if met else "**no**"]


def section_lines(name: str, section: Json) -> list[str]:
    lines = [f"## {section['title']}", ""]
    columns = list(dict.fromkeys(column for row in section["rows"] for column in row["figures"]))
    cells = [
        [row["label"], *(_number(row["figures"].get(column)) for column in columns)]
        for row in section["rows"]
    ]
    if cells:
        lines += _table(["", *columns], cells)
    for kind, label in (("failures", "Failed"), ("unavailable", "Could not be installed")):
        for key, why in section[kind].items():
            lines += [f"**{label}: {key}.** `{' '.join(why.split())[-400:]}`", ""]
    how = f"{section['scale']} scale, commit {section['commit']}, {section['seconds']:.0f} s"
    return [*lines, f"Workload `{name}`: {how}.", ""]


def markdown(results: Json) -> str:
    sections = results["workloads"]
    lines = ["# Tensorkeep beside its peers", ""]
    hardware = "{cores} cores of {cpu}, {memory_gib} GiB, Linux {kernel}, over loopback."
    lines += [hardware.format(**results["hardware"]), ""]
    if any(section["scale"] != "full" for section in sections.values()):
        lines += ["**Figures at the quick scale only show that a workload runs.**", ""]
    targets = [target for section in sections.values() for target in section["targets"]]
    if targets:
        lines += _table(["Target", "Measured", "Goal", "Met"], map(_target_cells, targets))
    for name, section in sections.items():
        lines += section_lines(name, section)
    versions = [
        [name, ", ".join(f"{package} {version}" for package, version in packages.items())]
        for name, packages in results["versions"].items()
        if packages
    ]
    if versions:
        lines += ["## Versions", "", *_table(["Contender", "Packages"], versions)]
    return "\n".join(lines)
