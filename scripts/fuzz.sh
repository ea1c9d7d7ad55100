#!/usr/bin/env bash
# Builds the libFuzzer targets, and runs each for SECONDS (300), one at a time. It stops at the first
# finding, and leaves that input in build/fuzz/findings. A run goes on from the last one's corpus.
# Usage: scripts/fuzz.sh [SECONDS [wire|log|manifest|readers|requests...]]
# To run one input again: TENSORKEEP_FUZZ_TARGET=TARGET build/fuzz/bin/fuzzer FILE
set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

seconds=${1:-300}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(wire log manifest readers requests)
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then # libFuzzer would take anything else for no limit.
  echo "Usage: scripts/fuzz.sh [SECONDS [wire|log|manifest|readers|requests...]]" >&2
  exit 2
fi

scripts/setup.sh clang-22 libclang-rt-22-dev
scripts/build.sh fuzz fuzzer

export ASAN_SYMBOLIZER_PATH=${ASAN_SYMBOLIZER_PATH:-/usr/bin/addr2line}
export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
mkdir -p build/fuzz/findings
for target in "${targets[@]}"; do
  echo "== $target"
  corpus=build/fuzz/corpus/$target
  # No input of 4 KiB has a reason to take 10 s, or 64 MiB at once.
  TENSORKEEP_FUZZ_TARGET=$target TENSORKEEP_FUZZ_SEEDS=$corpus build/fuzz/bin/fuzzer "$corpus" \
    -max_total_time="$seconds" -max_len=4096 -timeout=10 -malloc_limit_mb=64 \
    -entropic_scale_per_exec_time=1 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="build/fuzz/findings/$target-"
done
