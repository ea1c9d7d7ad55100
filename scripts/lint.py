"""Runs clang-format, clang-tidy, ruff and mypy, and checks the project's own rules for C++.

Start it with lint.sh, which installs the tools. clang-tidy reads a subfolder's sources together, as
they are compiled, and sees a header through those that include it. It checks the lock annotations
too. $CLANG_TIDY picks another version.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/lint"  # Its own, so that a build can run at the same time.
GENERATED = BUILD / "generated"
CLANG_TIDY = os.environ.get("CLANG_TIDY", "clang-tidy-22")
TIDY_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorkeep/tidy"

# A folder includes only from those listed for it, and from what they may use.
MAY_USE: dict[str, list[str]] = {
    "tensorkeep": [],  # The public headers, in include/.
    "base": ["tensorkeep"],
    "s3": ["base"],
    "core": ["base"],
    "proto": ["core"],
    "rpc": ["proto"],
    "http": ["rpc"],
    "optimizer": ["core"],
    "search": ["core"],
    "spill": ["core"],
    "checkpoint": ["proto", "s3"],
    "ps": ["optimizer", "search", "spill", "checkpoint", "rpc"],
    "serving": ["ps"],
    "client": ["rpc"],
    "data": ["core", "s3"],
    "metrics": ["core"],
    "launcher": ["core"],
    "job": ["launcher"],
    "master": ["client", "checkpoint", "data", "metrics", "job"],
    "kubernetes": ["job", "s3"],
    "model": ["data", "proto"],
    "worker": ["client", "model", "metrics"],
    "inference": ["serving", "model", "http"],
    "monitor": ["ps", "master", "worker", "http"],
    "host": ["monitor", "kubernetes"],
    "cli": ["host", "inference"],
    "python": ["worker", "checkpoint", "search"],
}
MAY_USE_ANYTHING = {"bench", "examples", "tests"}

# Like the public headers, these are in `tensorkeep` itself. Other folders have their own namespace.
IN_TOP_NAMESPACE = ("core/", "client/client.cc")

# A pattern, the files that may have it, and what the others do instead.
BANNED = [
    (
        r"std::(\w*mutex|lock_guard|(unique|shared|scoped)_lock|condition_variable\w*)\b",
        ("base/mutex.h", "base/time.h", "tests/"),
        "use base/mutex.h, whose locks clang can check",
    ),
    (r"grpc::internal\b", (), "use gRPC's public interface"),
]

TYPE_DEFINITION = re.compile(
    r"(?:class|struct|union|enum(?: class)?) (?:\S+[)\]] )?([\w:]+)(?: final)?(?: [:{]|$)"
)


def run(*command: str | Path) -> bool:
    """Runs a command in the project's root, and shows its output only if it fails."""
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    if result.returncode != 0:
        print(result.stdout, end="", flush=True)
    return result.returncode == 0


def files_under(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child != ROOT / "build":
                yield from files_under(child)


def reachable(start: str, successors: Callable[[str], Iterable[str]]) -> set[str]:
    found, pending = {start}, [start]
    while pending:
        new = set(successors(pending.pop())) - found
        found |= new
        pending += new
    return found


@functools.cache
def read_source(name: str) -> str:
    """A file's text, by the name that includes it. Empty if it is not the project's."""
    for folder in (ROOT, ROOT / "include", GENERATED):
        if (folder / name).is_file():
            return (folder / name).read_text()
    return ""


def includes(name: str) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*"([^"]+)"', read_source(name), re.MULTILINE)


def include_order_errors(name: str) -> Iterator[str]:
    folder = Path(name.removeprefix("include/")).parts[0]
    if folder in MAY_USE_ANYTHING:
        return
    if folder not in MAY_USE:
        yield f"{name}: add {folder}/ to MAY_USE in scripts/lint.py"
        return
    allowed = reachable(folder, MAY_USE.__getitem__)
    for header in includes(name):
        if Path(header).parts[0] not in allowed:
            yield f'{name}: includes "{header}", but may use only {", ".join(sorted(allowed))}'


def namespace_errors(name: str) -> Iterator[str]:
    """A file may open other namespaces beside its own, as for forward declarations."""
    folder = Path(name).parts[0]
    own = "tensorkeep" if name.startswith(IN_TOP_NAMESPACE) else f"tensorkeep::{folder}"
    opened = re.findall(r"^namespace (tensorkeep(?:::\w+)?)\S* \{", read_source(name), re.MULTILINE)
    if opened and own not in opened and folder not in ("include", "tests"):
        yield f"{name}: its namespace must be {own}"


def banned_name_errors(name: str) -> Iterator[str]:
    for number, line in enumerate(read_source(name).splitlines(), 1):
        for pattern, allowed, remedy in BANNED:
            if not name.startswith(allowed) and (found := re.search(pattern, line.split("//")[0])):
                yield f"{name}:{number}: {found[0]}: {remedy}"


def check_rules(names: list[str]) -> bool:
    rules = (include_order_errors, namespace_errors, banned_name_errors)
    errors = [error for name in names for rule in rules for error in rule(name)]
    for error in errors:
        print(error)
    return not errors


def shared_types(name: str) -> Iterator[str]:
    """The qualified names of the types that a formatted file defines outside unnamed namespaces."""
    namespaces: list[str] = []
    for line in read_source(name).splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            del namespaces[-1:]
        elif (defined := TYPE_DEFINITION.match(line)) and all(namespaces):
            yield "::".join([*namespaces, defined[1]])


def check_one_definition(names: list[str]) -> bool:
    """No compiler or linker reports two types of one name, and their inline members get mixed."""
    homes: dict[str, set[str]] = {}
    for file in files_under(ROOT):
        if file.suffix in (".h", ".cc"):
            name = str(file.relative_to(ROOT))
            for type_name in shared_types(name):
                homes.setdefault(type_name, set()).add(name)
    clashes = {key: files for key, files in homes.items() if len(files) > 1 and files & set(names)}
    for type_name, files in clashes.items():
        print(f"{type_name} is defined in {' and '.join(sorted(files))}; rename one")
    return not clashes


def check_format(names: list[str]) -> bool:
    return run("clang-format-14", "--dry-run", "--Werror", *names)


def prepare_build() -> bool:
    """Makes what clang-tidy reads: the compile commands and protoc's headers."""
    configured = run("cmake", "--preset", "release", "-B", BUILD)
    return configured and run("cmake", "--build", BUILD, "--target", "generated_sources")


def members(unit: Path) -> list[str]:
    """The project's sources in a translation unit: a folder's, if CMake has united them."""
    united = re.findall(r'#include "(.+)"', unit.read_text()) if "Unity" in unit.parts else [unit]
    return [str(Path(source).relative_to(ROOT)) for source in united]


def tidy_stamp(names: list[str], settings: str) -> Path:
    """The file that records a clean result. Its name hashes all that the result depends on, except
    system headers and the checkout's own path."""
    seen = set().union(*(reachable(name, includes) for name in names))
    sources = [(source, read_source(source)) for source in sorted(seen)]
    portable = settings.replace(str(BUILD), "BUILD").replace(str(ROOT), "ROOT")
    return TIDY_CACHE / hashlib.sha256(repr((portable, sources)).encode()).hexdigest()


def check_tidy(names: list[str]) -> bool:
    if not prepare_build():
        return False
    database = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in database}
    unit_of = {name: unit for unit in commands if "Unity" in unit.parts for name in members(unit)}
    version = subprocess.check_output([CLANG_TIDY, "--version"], text=True).strip().splitlines()[0]
    tidy = [CLANG_TIDY, "--quiet", f"-p={BUILD}", f"--config-file={ROOT / '.clang-tidy'}"]
    # A template's body is parsed only in the units that use it, which saves a third of the time.
    tidy += ["--extra-arg=-fdelayed-template-parsing"]
    tidy += ["--extra-arg=-Wno-delayed-template-parsing-in-cxx20"]
    config = " ".join([version, *tidy, read_source(".clang-tidy")])
    TIDY_CACHE.mkdir(parents=True, exist_ok=True)

    def check(unit: Path) -> bool:
        stamp = tidy_stamp(members(unit), config + commands.get(unit, ""))
        if not stamp.exists() and not run(*tidy, unit):
            return False
        stamp.touch()
        return True

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, sorted({unit_of.get(name, ROOT / name) for name in names})))
    return all(results)


def check_ruff(names: list[str]) -> bool:
    formatted = run("ruff", "format", "--no-cache", "--diff", *names)
    return run("ruff", "check", "--no-cache", *names) and formatted


def check_mypy(names: list[str]) -> bool:
    return run("mypy", *names)


def project_path(text: str) -> Path:
    path = Path(text).resolve()
    if not path.exists() or not path.is_relative_to(ROOT):
        raise argparse.ArgumentTypeError(f"{text} is not a file or folder in {ROOT}")
    return path


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/lint.sh", description=__doc__)
    parser.add_argument("paths", nargs="*", type=project_path, default=[ROOT], metavar="PATH")
    paths = parser.parse_args().paths
    files = sorted({str(file.relative_to(ROOT)) for path in paths for file in files_under(path)})

    def ending(*suffixes: str) -> list[str]:
        return [name for name in files if name.endswith(suffixes)]

    python = ending(".py", ".pyi")
    checks = [
        ("clang-format", check_format, ending(".h", ".cc", ".proto")),
        ("includes, namespaces and locks", check_rules, ending(".h", ".cc")),
        ("one definition", check_one_definition, ending(".h", ".cc")),
        ("ruff", check_ruff, python),
        ("mypy", check_mypy, [name for name in python if "tests" not in Path(name).parts]),
        ("clang-tidy", check_tidy, ending(".cc")),
    ]
    all_passed = True
    for title, check, names in checks:
        if names:
            passed = check(names)
            print(f"{title}: {'passed' if passed else 'FAILED'} ({len(names)} files)", flush=True)
            all_passed &= passed
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
