cmake_minimum_required(VERSION 3.25)
# The one place of the version. cmake/dependencies.cmake looks for the compiler.
project(tensorkeep VERSION 0.1.0 LANGUAGES NONE)

option(TENSORKEEP_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
set(TENSORKEEP_UNITY folder CACHE STRING "What is compiled as one file: folder, subfolder or OFF")
set(TENSORKEEP_SANITIZE "" CACHE STRING "Value for -fsanitize=, or empty")

include(cmake/dependencies.cmake)
include(cmake/toolchain.cmake)
include(cmake/folders.cmake)

# In include order: a folder uses only folders above it.
foreach(folder base s3 core proto rpc http optimizer search spill checkpoint ps serving client data metrics
               launcher job kubernetes master model worker inference monitor host cli)
  add_subdirectory(${folder})
endforeach()

# With another toolchain, the Python of scripts/venv.sh could not load the module.
if(SKBUILD OR NOT (TENSORKEEP_SANITIZE OR CMAKE_TOOLCHAIN_FILE))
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
