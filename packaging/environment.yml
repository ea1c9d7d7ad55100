# The compiler and libraries that the wheels are built with, from conda-forge. They also build the
# source on any Linux for x86-64, without root.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.28 # The oldest glibc that the wheels run on, as with PyTorch's.
  - gxx=14
  - binutils
  - ccache
  - cmake
  - ninja
  - pkg-config
  - patchelf>=0.18
  - python=3.12 # The first with a stable ABI that nanobind can use.
  - pip

  - libgrpc=1.83
  - rocksdb=11.8
  - eigen=3.4 # As on Debian. Another release may sum in another order, and so change digests.
  - tbb-devel=2023
  - libhwy=1.4
  - cli11=2.4 # Later releases reflow the help's text, and take the indent from its examples.
  - cpp-httplib=0.43
  - fast_float=8
  - icu=78
  - libcurl=8
  - libutf8proc=2.11
  - nlohmann_json=3.12
  - prometheus-cpp=1.3
  - pugixml=1.15
  - simdjson=4.6
  - spdlog=1.17
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
  - zstd=1.5

  - benchmark
  - gmock
  - gtest
