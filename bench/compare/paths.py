"""Where the build puts things."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE.parent.parent
BUILD = ROOT / "build"
PROGRAMS = BUILD / "release/bin"
PYTHON_PACKAGE = BUILD / "release/python"


def python_of(venv: str | None) -> Path:
    """The interpreter of a venv in requirements/, or of the project's own."""
    return BUILD / (f"bench-venvs/{venv}" if venv else "python-venv") / "bin/python"
