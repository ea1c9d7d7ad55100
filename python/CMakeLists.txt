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

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
                                             ${SKBUILD_SABI_COMPONENT})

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
nanobind_add_module(_core STABLE_ABI NB_DOMAIN tensorkeep NB_SUPPRESS_WARNINGS PROTECT_STACK
                    ${sources})
get_target_property(nanobind_library _core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind-")
target_compile_options(${nanobind_library} PRIVATE -w) # Its own sources, which are not ours to fix.
tk_unite(_core)
target_link_libraries(_core PRIVATE tk_worker tk_checkpoint tk_search)
target_compile_definitions(_core PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_custom_target(python_package DEPENDS _core tensorkeep)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorkeep)
  install(FILES _tensorkeep_command.py DESTINATION .)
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
