"""Installs the peers' packages."""

import shutil
import subprocess
from pathlib import Path

from .contenders import Contender
from .paths import PACKAGE, ROOT, python_of


class InstallError(Exception):
    pass


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        said = " ".join(done.stdout.split())[-500:]
        raise InstallError(f"{Path(command[0]).name} exited with {done.returncode}: {said}")


def install_venv(name: str) -> None:
    """Makes the venv of requirements/NAME.txt, unless that has been done."""
    requirements = PACKAGE / f"requirements/{name}.txt"
    python = python_of(name)
    stamp = python.parent.parent / "requirements.txt"
    if stamp.exists() and stamp.read_text() == requirements.read_text():
        return
    uv = python_of(None).with_name("uv")
    if not python.exists():
        _run(uv, "venv", "--quiet", "--python", python_of(None), stamp.parent)
    flags = ["--quiet", "--system-certs", "--compile-bytecode", f"--python={python}"]
    _run(uv, "pip", "install", *flags, "--requirement", requirements)
    shutil.copy(requirements, stamp)


def install(contender: Contender) -> None:
    if contender.venv:
        install_venv(contender.venv)
    # The package is named after its program, which a system without apt may have already.
    if contender.debian_package and not shutil.which(contender.debian_package):
        _run(ROOT / "scripts/setup.sh", contender.debian_package)
        if not shutil.which(contender.debian_package):
            raise InstallError(f"{contender.debian_package} is not on the PATH")
