#!/usr/bin/env bash
# Builds a preset (release, asan or tsan) and runs its tests; release has Python's too. Those that
# need real data sets look in $TENSORKEEP_TEST_DATA, and are skipped without it.
# Usage: scripts/test.sh [PRESET [FLAG OF ctest...]]
set -euo pipefail

if [[ -n ${TENSORKEEP_TEST_DATA:-} ]]; then
  TENSORKEEP_TEST_DATA=$(realpath --canonicalize-missing "$TENSORKEEP_TEST_DATA")
fi
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

preset=${1:-release}
if [[ $preset == release ]]; then
  # The venv is a large download, so the compiler works meanwhile.
  scripts/setup.sh git python3-dev python3-venv chromium chromium-driver
  scripts/venv.sh &
  venv=$!
  scripts/build.sh release tensorkeep
  wait $venv
fi
scripts/build.sh "$preset"

ctest=(ctest --preset "$preset" --parallel "${CTEST_PARALLEL_LEVEL:-$(nproc)}" "${@:2}")
# GCC 12's sanitizers crash at start on kernels that randomize addresses by more than 28 bits.
if [[ $preset != release ]] && setarch --addr-no-randomize true 2>/dev/null; then
  ctest=(setarch --addr-no-randomize "${ctest[@]}")
fi
exec "${ctest[@]}"
