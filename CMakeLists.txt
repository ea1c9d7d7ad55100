cmake_minimum_required(VERSION 3.25)
project(tensorkeep VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORKEEP_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(TENSORKEEP_UNITY folder CACHE STRING "What is compiled as one file: folder, subfolder or OFF")
set(TENSORKEEP_SANITIZE "" CACHE STRING "Value for -fsanitize=, or empty")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/folders.cmake)

# In include order: a folder uses only folders above it.
foreach(folder base core proto rpc optimizer checkpoint ps serving client data metrics launcher
               job kubernetes master model worker monitor host cli)
  add_subdirectory(${folder})
endforeach()

if(NOT TENSORKEEP_SANITIZE)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(TENSORKEEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
