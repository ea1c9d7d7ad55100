tk_library(spill PUBLIC tk_core)
