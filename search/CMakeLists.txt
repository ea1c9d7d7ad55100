tk_library(search PUBLIC tk_core)
tk_per_cpu_level(search screen_per_level.cc)
tk_eigen_per_cpu_level(search)
