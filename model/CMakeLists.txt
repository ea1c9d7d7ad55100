tk_library(model PUBLIC tk_data PRIVATE tk_proto)
tk_per_cpu_level(model kernels_per_level.cc)
tk_eigen_per_cpu_level(model)
