#!/usr/bin/env bash
# Checks that code compiled for a wide CPU level can run only through that level's table. The
# linker keeps one copy of each inline function for the whole program, so every function that the
# object exports must have the level in its name. Static initializers would run on every CPU.
# Usage: check_level_symbols.sh NM LEVEL OBJECT [LEVEL OBJECT...]
set -euo pipefail

nm=$1
shift
status=0
while (($# > 0)); do
  level=$1
  symbols=$("$nm" --defined-only --demangle "$2")
  shift 2
  grep -q "::$level::k\w*$" <<<"$symbols"
  if grep -E '^\S+ [TWi] |_GLOBAL__sub_I' <<<"$symbols" |
    grep -vE "(tensorkeep_eigen_[a-z]+_|::)$level::|__clang_call_terminate"; then
    echo "The $level code shares the functions above with the rest of the program." >&2
    status=1
  fi
done
exit $status
