"""Draws the headline figures, in the venv of requirements/chart.txt: chart.py RESULTS IMAGE..."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

_PANELS = {
    "script": "A step of a PyTorch script with 26 tables",
    "standard": "A pull and a push of 32,768 of 10 million rows",
}
_OURS, _PEER, _FLOOR, _INK = "#1f6feb", "#9aa4af", "#d5dae0", "#24292f"


def _draw_panel(axes: Any, title: str, rows: list[dict[str, Any]]) -> None:
    rows = sorted(rows, key=lambda row: row["figures"]["Median ms"])
    ms = {row["key"]: row["figures"]["Median ms"] for row in rows}
    # One very slow contender would flatten the rest, so its bar is cut short.
    limit = min(max(ms.values()), 8 * min(ms.values()))
    for place, key in enumerate(ms):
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
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xticks([])
    axes.set_yticks(range(len(rows)), [row["label"] for row in rows])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    panels = {
        title: rows
        for name, title in _PANELS.items()
        if (rows := results["workloads"].get(name, {}).get("rows"))
    }
    if not panels:
        return
    style = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "tensorkeep"}
    plt.rcParams.update(style | {"text.color": _INK, "ytick.color": _INK})
    heights = [len(rows) for rows in panels.values()]
    size = (7, 0.3 + sum(0.35 + 0.25 * bars for bars in heights))
    figure, grid = plt.subplots(
        len(panels), figsize=size, height_ratios=heights, squeeze=False, layout="constrained"
    )
    for axes, (title, rows) in zip(grid[:, 0], panels.items(), strict=True):
        _draw_panel(axes, title, rows)
    note = "Median times on one machine, with {cores} cores of {cpu}. Shorter is better."
    figure.supxlabel(note.format(**results["hardware"]), fontsize=8, color="#57606a")
    for output in sys.argv[2:]:
        figure.savefig(output, dpi=150, metadata={"Date": None})


if __name__ == "__main__":
    main()
