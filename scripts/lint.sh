#!/usr/bin/env bash
# Installs the linters and runs them, on the given files and folders or on the whole project.
# Usage: scripts/lint.sh [PATH...]
set -euo pipefail
root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

"$root/scripts/setup.sh" clang-format-14 clang-tidy-22
"$root/scripts/venv.sh"

PATH=$root/build/python-venv/bin:$PATH exec python "$root/scripts/lint.py" "$@"
