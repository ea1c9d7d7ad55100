#!/usr/bin/env bash
# Installs whichever of the build's Debian 12 packages are missing.
# Usage: scripts/setup.sh [EXTRA_PACKAGE...]
set -euo pipefail

packages=(
  g++ cmake ninja-build ccache mold pkg-config
  libgrpc++-dev protobuf-compiler-grpc libprotobuf-dev protobuf-compiler
  libc-ares-dev libre2-dev libssl-dev zlib1g-dev # gRPC's CMake package looks for these.
  libtbb-dev libhwy-dev libeigen3-dev libabsl-dev libcli11-dev libspdlog-dev libfmt-dev
  nlohmann-json3-dev libfast-float-dev libutf8proc-dev libxxhash-dev librocksdb-dev
  libicu-dev libzstd-dev
  libcurl4-openssl-dev libyaml-cpp-dev prometheus-cpp-dev libcpp-httplib-dev
  libgtest-dev libgmock-dev libbenchmark-dev
  "$@"
)

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get, so the build needs your own equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing. As root, run: apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi

echo "Installing ${missing[*]}" >&2
# One unreachable source fails the update, though the others may have all that is needed.
"${apt[@]}" update || echo "apt-get update failed; using the package lists at hand." >&2
"${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
