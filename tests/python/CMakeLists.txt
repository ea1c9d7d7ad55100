if(NOT TARGET python_package)
  return()
endif()

# Runs pytest on a file or a folder as one test, so that it shares the cores with the rest.
function(tk_pytest name path)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/build/python-venv/bin/python -m pytest ${path}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # The cost makes these long tests start first.
  set_tests_properties(${name} PROPERTIES COST 100 TIMEOUT 1800 ENVIRONMENT
                                          PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  # Without cached bytecode, each import of torch takes three times as long.
  set_property(TEST ${name} PROPERTY ENVIRONMENT_MODIFICATION PYTHONDONTWRITEBYTECODE=unset:)
endfunction()

file(GLOB entries CONFIGURE_DEPENDS test_*.py)
file(GLOB nested CONFIGURE_DEPENDS */test_*.py)
list(TRANSFORM nested REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES nested)
foreach(entry ${entries} ${nested})
  cmake_path(GET entry STEM name)
  string(REGEX REPLACE "^test_" "" name ${name})
  tk_pytest(python.${name} ${entry})
endforeach()

tk_pytest(packaging ${PROJECT_SOURCE_DIR}/tests/packaging)
set_property(TEST packaging APPEND PROPERTY ENVIRONMENT TENSORKEEP_BUILD_DIR=${PROJECT_BINARY_DIR})
