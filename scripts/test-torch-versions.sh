#!/usr/bin/env bash
# Tests the Python package of the release build with the oldest torch that it declares, and with
# TorchRec and Lightning. Each environment takes 5 GB, and is removed afterwards.
set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/venv.sh
scripts/build.sh release python_package
uv=(build/python-venv/bin/uv --quiet --system-certs --no-cache)
venv=build/torch-venv
trap 'rm -rf $venv' EXIT

install() { "${uv[@]}" pip install --python $venv/bin/python "$@"; }
start() {
  rm -rf $venv
  "${uv[@]}" venv --python /usr/bin/python3 $venv
  install --constraint <(grep -v ^torch= scripts/requirements.txt) numpy pytest "$@"
}
run() {
  env -u PYTHONDONTWRITEBYTECODE PYTHONPATH=build/release/python:tests/python/startup \
    $venv/bin/python -m pytest "$@"
}

start torch==2.6.0
run tests/python/prepare/test_{operations,prepare}.py tests/python/torch/test_all_reduce.py \
  'tests/python/prepare/test_scripts.py::test_kills_change_no_bit_and_repeat_no_line[two_towers]'

start torch==2.14.1 lightning==2.6.6 torchmetrics==1.9.0 iopath==0.1.10 pyre-extensions==0.0.32 \
  tensordict==0.16.2 tqdm==4.70.2
install --no-deps torchrec==1.9.2 fbgemm-gpu-cpu==1.9.0
run tests/python/prepare -k 'dlrm or torchrec or lightning'
