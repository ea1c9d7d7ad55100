tk_library(launcher PUBLIC tk_core)
