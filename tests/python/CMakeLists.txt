if(NOT TARGET python_package)
  return()
endif()

# Runs pytest on a file or a folder as one test, so that it shares the cores with the rest.
function(tk_pytest name label path)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/build/python-venv/bin/python -m pytest ${path}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The cost makes these long tests start first.
  set_tests_properties(${name} PROPERTIES LABELS ${label} COST 100 TIMEOUT 1800)
  set_property(TEST ${name} PROPERTY ENVIRONMENT_MODIFICATION
    PYTHONPATH=set:${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR}/startup
    # Without cached bytecode, each import of torch takes three times as long.
    PYTHONDONTWRITEBYTECODE=unset:
    # Idle threads of torch's would otherwise spin on the cores that other tests need.
    OMP_WAIT_POLICY=set:PASSIVE)
endfunction()

# The files of torch/ are too quick to be worth an import of torch each.
tk_pytest(python.torch python ${CMAKE_CURRENT_SOURCE_DIR}/torch)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(FILTER files EXCLUDE REGEX "^torch/")
foreach(file ${files})
  string(REGEX REPLACE "test_([^/]*)\\.py$" "\\1" name ${file})
  string(REPLACE "/" "." name ${name})
  tk_pytest(python.${name} python ${CMAKE_CURRENT_SOURCE_DIR}/${file})
endforeach()
add_custom_target(python_test)
add_dependencies(python_test python_package compare_drivers)

tk_pytest(packaging packaging ${PROJECT_SOURCE_DIR}/tests/packaging)
set_property(TEST packaging APPEND PROPERTY ENVIRONMENT TENSORKEEP_BUILD_DIR=${PROJECT_BINARY_DIR})
add_custom_target(packaging_test)
add_dependencies(packaging_test python_package)
