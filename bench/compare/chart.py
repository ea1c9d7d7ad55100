"""Draws the headline steps, in the venv of requirements/chart.txt: chart.py RESULTS IMAGE..."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

_PANELS = {"standard": "Standard step", "criteo": "Criteo-shaped step"}
_OURS, _PEER, _FLOOR, _INK = "#1f6feb", "#9aa4af", "#d5dae0", "#24292f"


def _draw_panel(axes: Any, title: str, labels: dict[str, str], ms: dict[str, float]) -> None:
    # One very slow contender would flatten the rest, so its bar is cut short.
    limit = min(max(ms.values()), 8 * min(ms.values()))
    for place, key in enumerate(labels):
        if key not in ms:
            continue
        color = _OURS if key.startswith("tensorkeep") else _FLOOR if key == "floor" else _PEER
        length = min(ms[key], limit)
        axes.barh(place, length, height=0.68, color=color)
        if ms[key] > limit:
            cut = [limit * 0.9, limit * 0.93]
            axes.plot(cut, [place + 0.4, place - 0.4], color="white", linewidth=3)
        text = f"{ms[key]:.0f}" if ms[key] >= 100 else f"{ms[key]:.1f}"
        axes.text(length + limit * 0.02, place, f"{text} ms", va="center")
    axes.set_title(title, loc="left", fontweight="bold", fontsize=10)
    axes.set_xlim(0, limit * 1.25)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xticks([])
    axes.set_yticks(range(len(labels)), list(labels.values()))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    panels: dict[str, dict[str, float]] = {}
    labels = {}
    for name, title in _PANELS.items():
        rows = results["workloads"].get(name, {}).get("rows", [])
        for row in sorted(
            rows, key=lambda row: (row["key"] != "floor", row["figures"]["Median ms"])
        ):
            labels[row["key"]] = row["label"]
            panels.setdefault(title, {})[row["key"]] = row["figures"]["Median ms"]
    if not panels:
        return
    style = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tensorkeep"}
    plt.rcParams.update(style | {"text.color": _INK, "ytick.color": _INK})
    size = (2.4 + 2.7 * len(panels), 0.7 + 0.27 * len(labels))
    figure, grid = plt.subplots(
        1, len(panels), figsize=size, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (title, ms) in zip(grid[0], panels.items(), strict=True):
        _draw_panel(axes, title, labels, ms)
    note = "Median time of a pull and a push; shorter is better. {cores} cores of {cpu}."
    figure.supxlabel(note.format(**results["hardware"]), fontsize=8, color="#57606a")
    for output in sys.argv[2:]:
        figure.savefig(output, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
