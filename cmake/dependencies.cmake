function(tk_missing what package)
  message(FATAL_ERROR "${what} is missing. On Debian 12 it is in the package ${package}, and "
                      "scripts/setup.sh in Tensorkeep's source installs all that the build needs.")
endfunction()

# Further arguments go to find_package.
macro(tk_find name package)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    tk_missing(${name} ${package})
  endif()
endmacro()

macro(tk_find_module name module package)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  if(NOT ${name}_FOUND)
    tk_missing(${module} ${package})
  endif()
endmacro()

# Without this program, gRPC's CMake package fails in words that name no remedy.
find_program(GRPC_PLUGIN grpc_cpp_plugin)
if(NOT GRPC_PLUGIN)
  tk_missing(grpc_cpp_plugin protobuf-compiler-grpc)
endif()

find_package(Threads REQUIRED)
tk_find(PkgConfig pkg-config)
tk_find(absl libabsl-dev)
tk_find(Protobuf libprotobuf-dev)
tk_find(gRPC libgrpc++-dev CONFIG)
tk_find(TBB libtbb-dev)
tk_find(CLI11 libcli11-dev)
tk_find(spdlog libspdlog-dev)
tk_find(nlohmann_json nlohmann-json3-dev)
tk_find(FastFloat libfast-float-dev)
tk_find_module(hwy libhwy libhwy-dev)
tk_find_module(rocksdb rocksdb librocksdb-dev)
tk_find_module(xxhash libxxhash libxxhash-dev)
