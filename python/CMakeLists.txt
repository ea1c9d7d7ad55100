# pip builds the module for its own Python. Any other build uses the venv of scripts/venv.sh, if it
# is there.
if(NOT SKBUILD)
  set(venv ${PROJECT_SOURCE_DIR}/build/python-venv)
  if(NOT EXISTS ${venv}/requirements.txt)
    message(STATUS "Leaving out the Python package; scripts/venv.sh installs what it needs")
    return()
  endif()
  set(Python_EXECUTABLE ${venv}/bin/python)
endif()

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Python 3.11 or later and its headers are needed. On Debian 12, run: "
                      "apt-get install python3-dev")
endif()

# pip puts nanobind somewhere new for each build. Compiling a copy of it lets ccache hit.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET nanobind PARENT_PATH nanobind)
file(COPY ${nanobind}/cmake ${nanobind}/ext ${nanobind}/include ${nanobind}/src
     DESTINATION vendored)
unset(nanobind_DIR CACHE)
find_package(nanobind CONFIG REQUIRED PATHS ${CMAKE_CURRENT_BINARY_DIR}/vendored/cmake
             NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS *.cc *.h)
nanobind_add_module(_core NB_DOMAIN tensorkeep NB_SUPPRESS_WARNINGS PROTECT_STACK ${sources})
target_compile_options(nanobind-static-ps PRIVATE -w) # Its own sources, which are not ours to fix.
tk_unite(_core)
target_link_libraries(_core PRIVATE tk_worker tk_checkpoint)
target_compile_definitions(_core PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_custom_target(python_package DEPENDS _core tensorkeep)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorkeep)
  # The command is the program itself, so that signals reach the master. The package has its own
  # copy, which it finds wherever an installer puts scripts.
  install(TARGETS tensorkeep RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS tensorkeep RUNTIME DESTINATION tensorkeep/bin)
  return()
endif()

# With PYTHONPATH=BUILD/python the package imports from links to its sources, so an edit to them
# needs no build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tensorkeep)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/tensorkeep ${package}/bin/tensorkeep SYMBOLIC)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tensorkeep tensorkeep/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tensorkeep/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
