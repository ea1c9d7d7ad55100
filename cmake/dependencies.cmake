# Finds all that the build needs, and names all that is missing in one message.
set(tk_missing_names "")
set(tk_missing_packages "")

# `package` is what has it on Debian and Ubuntu.
macro(tk_require found name package)
  if(NOT (${found}))
    list(APPEND tk_missing_names "${name}")
    list(APPEND tk_missing_packages ${package})
  endif()
endmacro()

# Further arguments go to find_package.
macro(tk_find name package)
  find_package(${name} QUIET ${ARGN})
  tk_require(${name}_FOUND ${name} ${package})
endmacro()

macro(tk_find_module name module package)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  tk_require(${name}_FOUND ${module} ${package})
endmacro()

macro(tk_stop_if_missing)
  if(tk_missing_names)
    list(JOIN tk_missing_names ", " names)
    list(JOIN tk_missing_packages " " packages)
    message(FATAL_ERROR "Tensorkeep cannot be built, as these are missing: ${names}.\n"
      "On Debian 12, Ubuntu 24.04 or later, run:\n"
      "  sudo apt-get update && sudo apt-get install ${packages}\n"
      "On any Linux, and without root, run scripts/wheel.sh in Tensorkeep's source. It makes a "
      "wheel that needs no library.")
  endif()
endmacro()

# No library can be looked for without these tools, so all of them count as missing too.
include(CheckLanguage)
check_language(CXX)
find_package(PkgConfig QUIET)
if(NOT CMAKE_CXX_COMPILER OR NOT PkgConfig_FOUND)
  unset(CMAKE_CXX_COMPILER CACHE)
  file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../packaging/debian-packages.txt tk_missing_packages
       REGEX "^[^#]")
  list(APPEND tk_missing_packages python3-dev)
  set(tk_missing_names "a C++ compiler or pkg-config")
  tk_stop_if_missing()
endif()
enable_language(C CXX)

find_package(Threads REQUIRED)
tk_find(absl libabsl-dev)
# Since version 22, only protobuf's own CMake package knows what it links to. Debian has none.
find_package(Protobuf QUIET CONFIG)
if(NOT Protobuf_FOUND)
  tk_find(Protobuf libprotobuf-dev)
endif()
find_program(PROTOC protoc)
tk_require(PROTOC protoc protobuf-compiler)
# Without this program, gRPC's CMake package fails in words that name no remedy.
find_program(GRPC_PLUGIN grpc_cpp_plugin)
tk_require(GRPC_PLUGIN grpc_cpp_plugin protobuf-compiler-grpc)
if(GRPC_PLUGIN)
  find_package(gRPC 1.51 QUIET CONFIG)
endif()
tk_require(gRPC_FOUND "gRPC 1.51" libgrpc++-dev)
tk_find(TBB libtbb-dev)
find_package(Eigen3 QUIET CONFIG) # Asked for 3.4, Eigen 5 would decline.
tk_require("Eigen3_VERSION;VERSION_GREATER_EQUAL;3.4" "Eigen 3.4" libeigen3-dev)
tk_find(CLI11 libcli11-dev)
tk_find(spdlog libspdlog-dev)
tk_find(nlohmann_json nlohmann-json3-dev)
tk_find(simdjson libsimdjson-dev)
tk_find(FastFloat libfast-float-dev)
tk_find(ZLIB zlib1g-dev)
tk_find_module(zstd libzstd libzstd-dev)
tk_find_module(icu icu-uc libicu-dev)
tk_find_module(hwy libhwy libhwy-dev)
tk_find_module(rocksdb rocksdb>=7.8 librocksdb-dev)
tk_find_module(utf8proc libutf8proc libutf8proc-dev)
tk_find(OpenSSL libssl-dev)
tk_find(CURL libcurl4-openssl-dev)
tk_find(pugixml libpugixml-dev)
tk_find(yaml-cpp libyaml-cpp-dev)
tk_find(prometheus-cpp prometheus-cpp-dev CONFIG)
find_path(XXHASH_INCLUDE xxhash.h)
tk_require(XXHASH_INCLUDE xxHash libxxhash-dev)
find_path(HTTPLIB_INCLUDE httplib.h)
tk_require(HTTPLIB_INCLUDE cpp-httplib libcpp-httplib-dev)
if(SKBUILD)
  tk_find(Python python3-dev 3.11 COMPONENTS Interpreter Development.Module)
endif()
tk_stop_if_missing()

# Before 0.8, yaml-cpp's target had no namespace.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# Debian splits cpp-httplib into a header and a library. Elsewhere it is the header alone.
add_library(httplib INTERFACE IMPORTED)
pkg_check_modules(httplib QUIET IMPORTED_TARGET cpp-httplib)
if(httplib_FOUND)
  target_link_libraries(httplib INTERFACE PkgConfig::httplib)
else()
  target_include_directories(httplib INTERFACE ${HTTPLIB_INCLUDE})
  target_compile_definitions(httplib INTERFACE CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_ZLIB_SUPPORT)
  target_link_libraries(httplib INTERFACE OpenSSL::SSL ZLIB::ZLIB)
endif()
