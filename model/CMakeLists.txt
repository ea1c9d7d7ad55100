tk_library(model PUBLIC tk_data PRIVATE PkgConfig::hwy)

# Highway includes these again for each instruction set.
set_source_files_properties(interactions.cc matrix.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
