#!/usr/bin/env bash
# Installs scripts/requirements.txt in build/python-venv, unless that has been done. From then on
# the release preset builds the Python package too.
set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

venv=build/python-venv
scripts/setup.sh python3-dev python3-venv
cmp --silent scripts/requirements.txt $venv/requirements.txt && exit

[[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv $venv
$venv/bin/pip install --quiet --disable-pip-version-check uv==0.13.15
$venv/bin/uv pip install --quiet --system-certs --python $venv/bin/python \
  --requirement scripts/requirements.txt
# Last, since CMake takes this copy as the sign of a whole venv.
cp scripts/requirements.txt $venv/requirements.txt
