#!/usr/bin/env bash
# Benchmarks Tensorkeep beside its peers, after installing and building what that needs.
# Usage: bench/compare.sh [--help] [--quick] [--workloads NAME...] [--contenders NAME...]
set -euo pipefail
root=$(cd -P "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

"$root/scripts/venv.sh"
"$root/scripts/build.sh" release compare_drivers python_package >&2

PYTHONPATH=$root/bench exec "$root/build/python-venv/bin/python" -m compare "$@"
