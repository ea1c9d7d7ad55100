# Compiling a folder as one file is several times quicker, which keeps CI short. It needs the
# folder's file-local names to differ.
function(tk_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
endfunction()

# Makes the library tk_NAME from the current folder's sources. main.cc is left for a program.
function(tk_library name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cc *.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(tk_${name} STATIC ${sources})
  set_target_properties(tk_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(tk_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(tk_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  tk_unite(tk_${name})
endfunction()

# Makes the program NAME_test from the current folder's sources, and registers each of its tests.
function(tk_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE tk_test_support GTest::gmock_main ${ARGN})
  tk_unite(${name}_test)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()
