#!/usr/bin/env bash
# Runs the tests that need a real cluster, on the one that KUBECONFIG names. CONTRIBUTING.md says
# what they need. The release build has to be there.
# Usage: scripts/test-kubernetes.sh [FLAG OF pytest...]
set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

exec build/python-venv/bin/python -m pytest tests/cluster "$@"
