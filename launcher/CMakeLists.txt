tk_library(launcher PUBLIC tk_core)
add_subdirectory(kubernetes)
