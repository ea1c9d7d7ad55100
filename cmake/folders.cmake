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
# left for a program, and NAME_per_level.cc for tk_per_cpu_level.
#
# A COLD library has no hot path, so a quick build matters more. It gets -O1 and not -O0, as the
# linker would give its slow copies of std::string to the whole process.
function(tk_library name)
  cmake_parse_arguments(ARG "COLD" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
  list(FILTER sources EXCLUDE REGEX "^main\\.cc$|_per_level\\.cc$")
  add_library(tk_${name} STATIC ${sources})
  target_include_directories(tk_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                               $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(tk_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  if(ARG_COLD AND NOT TENSORKEEP_SANITIZE)
    target_compile_options(tk_${name} PRIVATE -O1)
  endif()
  tk_unite(tk_${name})
endfunction()

# Adds a copy of `source` to tk_NAME for each CPU level, for libraries that pick their instructions
# at compile time. base/cpu.h chooses among the copies. Each is optimized in every build, so that it
# inlines all that it uses of std: the linker would mix the copies of an inline function.
function(tk_per_cpu_level name source)
  set(baseline_options -O3)
  set(avx2_options -O3 -mavx2 -mfma)
  set(avx512_options -O3 -mavx512f -mavx512dq -mfma)
  if(TENSORKEEP_SANITIZE)
    set(baseline_options -O1)
  endif()
  foreach(level ${TK_CPU_LEVELS})
    set(copy tk_${name}_${level})
    add_library(${copy} OBJECT ${source})
    target_include_directories(${copy} PRIVATE $<TARGET_PROPERTY:tk_${name},INCLUDE_DIRECTORIES>)
    target_compile_definitions(${copy} PRIVATE TK_LEVEL=${level})
    target_compile_options(${copy} PRIVATE ${${level}_options})
    target_sources(tk_${name} PRIVATE $<TARGET_OBJECTS:${copy}>)
  endforeach()
endfunction()

# Gives each of those copies an Eigen in a namespace of its own, as not all of it is inlined.
function(tk_eigen_per_cpu_level name)
  foreach(level ${TK_CPU_LEVELS})
    target_compile_definitions(tk_${name}_${level} PRIVATE Eigen=tensorkeep_eigen_${name}_${level})
    target_link_libraries(tk_${name}_${level} PRIVATE Eigen3::Eigen)
  endforeach()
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

# Tests that the wide copies from tk_per_cpu_level share no code with the rest of the program.
function(tk_test_cpu_levels name)
  if(TARGET tk_${name}_avx2)
    add_test(NAME ${name}.CpuLevelsShareNoCode
             COMMAND ${PROJECT_SOURCE_DIR}/tests/support/check_level_symbols.sh ${CMAKE_NM}
                     avx2 $<TARGET_OBJECTS:tk_${name}_avx2>
                     avx512 $<TARGET_OBJECTS:tk_${name}_avx512>)
    set_tests_properties(${name}.CpuLevelsShareNoCode PROPERTIES LABELS ${name})
  endif()
endfunction()
