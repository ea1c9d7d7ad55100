# Compiling many sources as one file is several times quicker. Their file-local names must differ.
# One file for a whole target makes a cold build quickest, and one for each subfolder a rebuild.
function(tk_unite target)
  if(NOT TENSORKEEP_UNITY)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
  if(TENSORKEEP_UNITY STREQUAL "subfolder")
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    foreach(source ${sources})
      cmake_path(GET source PARENT_PATH subfolder)
      string(MAKE_C_IDENTIFIER "${target}_${subfolder}" group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endforeach()
  endif()
endfunction()

# Makes the library tk_NAME from the sources in the current folder and its subfolders. main.cc is
# left for a program.
function(tk_library name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(REMOVE_ITEM sources main.cc)
  add_library(tk_${name} STATIC ${sources})
  target_include_directories(tk_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(tk_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  tk_unite(tk_${name})
endfunction()

# Makes the program NAME_test from the sources in the current folder and its subfolders, and
# registers each of its tests under the label NAME. support/ is left for a library. Subfolders that
# are listed as SINGLE_THREADED are not built for ThreadSanitizer. Other arguments are libraries.
function(tk_test name)
  cmake_parse_arguments(ARG "" "" "SINGLE_THREADED" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(FILTER sources EXCLUDE REGEX "^support/")
  if(TENSORKEEP_SANITIZE STREQUAL "thread")
    foreach(subfolder ${ARG_SINGLE_THREADED})
      list(FILTER sources EXCLUDE REGEX "^${subfolder}/.*_test\\.cc$")
    endforeach()
  endif()
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE tk_test_support GTest::gmock_main
                                             ${ARG_UNPARSED_ARGUMENTS})
  tk_unite(${name}_test)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES LABELS ${name})
endfunction()
