"""Writes the manual's generated pages: the commands from --help, and Python's API from its source.

Usage: python3 scripts/reference.py [PATH OF tensorkeep]
"""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by scripts/reference.py. Edit the source, then run that script. -->"

COMMANDS_INTRODUCTION = """\
# Commands

This page has every command and flag of `tensorkeep`, as `--help` prints them. The
[guides](../README.md#guides) show how to use them, and [Output](output.md) describes what they
print. A flag that several commands share is described at the first of them. A flag that would have
no effect, such as `--dim` with `--model lr`, is refused."""

PYTHON_INTRODUCTION = """\
# Python API

This page has the signature and the docstring of each public name. The package ships type
annotations for all of them. For examples, read [Use the Python client](../guides/python-client.md)
and [Train a PyTorch model](../guides/train-pytorch.md).

```python
import tensorkeep as tk
```"""

Definition = ast.ClassDef | ast.FunctionDef


def abridge(paragraph: str, shown: set[str]) -> str:
    """A paragraph of help, with only the names of the flags that `shown` has. Adds the others."""
    heading, *flags = re.split(r"\n(?=  --)", paragraph)
    repeated = [flag for flag in flags if " ".join(flag.split()) in shown]
    shown.update(" ".join(flag.split()) for flag in flags)
    if len(repeated) < 3:
        return paragraph
    names = "As above: " + " ".join(flag.split()[0] for flag in repeated)
    summary = textwrap.indent(textwrap.fill(names, 78, break_on_hyphens=False), "  ")
    return "\n".join([heading, *(flag for flag in flags if flag not in repeated), summary])


def command_sections(program: Path, words: list[str], shown: set[str]) -> Iterator[str]:
    """The help of a command, and of the commands under it."""
    text = subprocess.check_output([program, *words, "--help"], text=True)
    text = re.sub(r"^(Options:\n(?=.*\n\n))?  -h,--help .*\n", "", text, flags=re.MULTILINE)
    paragraphs = re.split(r"\n{2,}", text.strip())
    yield " ".join(["## tensorkeep", *words])
    yield "```text\n" + "\n\n".join(abridge(each, shown) for each in paragraphs) + "\n```"
    for paragraph in paragraphs:
        if paragraph.startswith(("Commands:", "Subcommands:")):
            for subcommand in re.findall(r"^  (\S+)", paragraph, re.MULTILINE):
                yield from command_sections(program, [*words, subcommand], shown)


def parse(module: str) -> ast.Module:
    path = ROOT.joinpath("python", *module.split("."))
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def exports(package: str) -> Iterator[tuple[Definition, ast.Module]]:
    """What the package defines of the names in its `__all__`, in the order of their source."""
    body = parse(package).body
    (public,) = (
        ast.literal_eval(node.value)
        for node in body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    for node in body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith(package):
            names = {alias.name for alias in node.names}.intersection(public)
            module = parse(node.module)
            found = {
                each.name: each
                for each in module.body
                if isinstance(each, Definition) and each.name in names
            }
            if missing := names - found.keys():
                raise LookupError(f"{node.module} does not define {sorted(missing)}")
            yield from ((definition, module) for definition in found.values())


def members(definition: ast.ClassDef, module: ast.Module) -> list[ast.stmt]:
    """A class's statements, after those of its private bases in the same module."""
    bases = {ast.unparse(base) for base in definition.bases}
    inherited = [
        statement
        for node in module.body
        if isinstance(node, ast.ClassDef) and node.name in bases and node.name.startswith("_")
        for statement in members(node, module)
    ]
    return inherited + definition.body


def parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(function.args))
    return re.sub(r"=_\w+", "=...", text)  # A private constant's name would tell a reader nothing.


def constructor(definition: ast.ClassDef, body: list[ast.stmt]) -> str:
    """The parameters of `__init__`, or those that a dataclass or a named tuple makes of fields."""
    for node in reversed(body):
        if isinstance(node, ast.FunctionDef) and node.name == "__init__":
            return parameters(node)
    declaration = " ".join(map(ast.unparse, definition.decorator_list + definition.bases))
    if not re.search("dataclass|NamedTuple", declaration):
        return ""
    fields = {"_": "*"} if "kw_only=True" in declaration else {}
    for node in body:
        if isinstance(node, ast.AnnAssign):
            name = ast.unparse(node.target)
            default = f"={ast.unparse(node.value)}" if node.value else ""
            default = re.sub(r"field\(default=(\w+).*", r"\1", default)
            fields[name] = "*" if name == "_" else name + default
    return ", ".join(fields.values())


def attributes(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Each assigned name that a docstring follows, with that docstring."""
    for node, following in pairwise(body):
        match node, following:
            case (
                ast.AnnAssign(target=target) | ast.Assign(targets=[target]),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                yield ast.unparse(target).removeprefix("self."), inspect.cleandoc(text)


def member_items(body: list[ast.stmt]) -> Iterator[str]:
    """A list item for each public property, and each documented attribute and method."""
    entries = dict(attributes(body))
    for node in body:
        if isinstance(node, ast.FunctionDef):
            if node.name == "__init__":
                entries.update(attributes(node.body))
            text = ast.get_docstring(node) or ""
            if "property" in map(ast.unparse, node.decorator_list):
                entries[node.name] = text
            elif text:
                entries[f"{node.name}({parameters(node)})"] = text
    for title, text in entries.items():
        if not title.startswith("_"):
            yield f"- `{title}`" + (":" + textwrap.indent(text, "  ")[1:] if text else "")


def definition_section(prefix: str, definition: Definition, module: ast.Module) -> Iterator[str]:
    text = ast.get_docstring(definition) or ""
    if isinstance(definition, ast.FunctionDef):
        arguments, items = parameters(definition), []
    else:
        body = members(definition, module)
        # Users never call the constructor of a class whose docstring says what makes it.
        arguments = "" if "made by" in text.lower() else constructor(definition, body)
        items = list(member_items(body))
    yield f"### {prefix}.{definition.name}"
    if arguments:
        signature = f"{prefix}.{definition.name}({arguments})"
        yield f"```python\n{textwrap.fill(signature, 100, subsequent_indent='    ')}\n```"
    yield from filter(None, [text, "\n".join(items)])


def python_sections() -> Iterator[str]:
    for package, prefix in ("tensorkeep", "tk"), ("tensorkeep.torch", "tk.torch"):
        yield f"## {package}"
        for definition, module in exports(package):
            yield from definition_section(prefix, definition, module)


def pages(program: Path) -> dict[Path, str]:
    """The text that each generated page must have."""
    parts = {
        "commands.md": [COMMANDS_INTRODUCTION, *command_sections(program, [], set())],
        "python.md": [PYTHON_INTRODUCTION, *python_sections()],
    }
    folder = ROOT / "docs" / "reference"
    return {folder / name: "\n\n".join([NOTICE, *each]) + "\n" for name, each in parts.items()}


def main() -> None:
    program = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build/release/bin/tensorkeep"
    for path, text in pages(program).items():
        path.write_text(text)


if __name__ == "__main__":
    main()
