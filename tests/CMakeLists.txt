find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the libraries, so optimizing them would only slow the build. So would
# checking GoogleMock's templates for undefined behaviour.
if(NOT TENSORKEEP_SANITIZE MATCHES "fuzzer")
  add_compile_options(-O0 -fno-sanitize=undefined)
endif()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
if(TENSORKEEP_SANITIZE STREQUAL "thread") # These start no thread.
  list(FILTER folders EXCLUDE REGEX "/(core|data|fuzz|metrics|model|optimizer|proto)/CMakeLists.txt$")
endif()
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
