"""Benchmarks Tensorkeep beside its peers, and writes JSON, a Markdown table and a chart."""

import argparse
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import machine, report
from .arena import Arena
from .contenders import all_contenders
from .driver import Json
from .install import InstallError, install, install_venv
from .paths import BUILD, PACKAGE, python_of
from .scale import FULL, QUICK, Scale
from .workloads import WORKLOADS


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/compare.sh", description=__doc__)
    for flag, names in (("--workloads", [*WORKLOADS]), ("--contenders", [*all_contenders()])):
        listed = f"by default all of: {', '.join(names)}"
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help=listed
        )
    parser.add_argument("--rounds", type=int, help=f"turns for each contender [{FULL.rounds}]")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as a smoke test")
    parser.add_argument("--no-chart", action="store_true", help="leave the chart out")
    parser.add_argument("--install-only", action="store_true", help="install the peers, and stop")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="results there of other workloads are kept [build/compare, or build/compare-quick]",
    )
    flags = parser.parse_args()
    if flags.rounds is not None and flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    flags.output = flags.output or BUILD / ("compare-quick" if flags.quick else "compare")
    return flags


def _install(workloads: list[str], contenders: list[str]) -> dict[str, str]:
    """Returns why, for each contender that cannot be installed."""
    needed = {name for workload in workloads for name in WORKLOADS[workload].contenders}
    unavailable = {}
    for name, contender in all_contenders().items():
        try:
            if name in needed and name in contenders:
                install(contender)
        except InstallError as error:
            print(f"{name} cannot be installed: {error}", file=sys.stderr)
            unavailable[name] = str(error)
    return unavailable


def _run_workload(name: str, arena: Arena, scale: Scale, unavailable: dict[str, str]) -> Json:
    workload = WORKLOADS[name]
    print(f"Running {name}", file=sys.stderr)
    start = time.monotonic()
    arena.keep_only(workload.contenders if workload.inherits else ())
    arena.failures = {}
    return dataclasses.asdict(workload.run(arena, scale)) | {
        "failures": arena.failures,
        "unavailable": {key: why for key, why in unavailable.items() if key in workload.contenders},
        "scale": scale.name,
        "commit": machine.commit(),
        "seconds": time.monotonic() - start,
    }


def _save(folder: Path, name: str, section: Json, versions: dict[str, Json]) -> None:
    """Replaces the workload's section whole, since its ratios hold only within one run."""
    file = folder / "results.json"
    old = json.loads(file.read_text()) if file.exists() else {"workloads": {}, "versions": {}}
    sections = old["workloads"] | {name: section}
    results = {
        "hardware": machine.describe(),
        "versions": old["versions"] | versions,
        "workloads": {key: sections[key] for key in WORKLOADS if key in sections},
    }
    file.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    (folder / "results.md").write_text(report.markdown(results))


def main() -> int:
    flags = _parse_flags()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    unavailable = _install(flags.workloads, flags.contenders)
    if not flags.no_chart:
        try:
            install_venv("chart")
        except InstallError as error:
            sys.exit(f"matplotlib cannot be installed, so pass --no-chart: {error}")
    if flags.install_only:
        return 1 if unavailable else 0

    scale = QUICK if flags.quick else FULL
    contenders = {
        name: contender
        for name, contender in all_contenders(scale.log_limit).items()
        if name in flags.contenders and name not in unavailable
    }
    folder = flags.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
        arena = Arena(contenders, Path(scratch), flags.rounds or scale.rounds, scale.turn_seconds)
        try:
            for name in (name for name in WORKLOADS if name in flags.workloads):
                section = _run_workload(name, arena, scale, unavailable)
                _save(folder, name, section, arena.versions)
                print("\n".join(report.section_lines(name, section)), flush=True)
                failed += [f"{name} ({key})" for key in section["failures"]]
        finally:
            arena.keep_only()
    if not flags.no_chart:
        files = [folder / name for name in ("results.json", "chart.svg", "chart.png")]
        subprocess.run([python_of("chart"), "-I", PACKAGE / "chart.py", *files], check=True)
    print(f"The results are in {folder}", file=sys.stderr)
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
