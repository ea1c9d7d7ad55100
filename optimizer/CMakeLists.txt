tk_library(optimizer PUBLIC tk_core PRIVATE PkgConfig::hwy)

# Highway includes the kernels' files again for each instruction set. A CPU with SSSE3 but not SSE4
# is too rare to be worth the compile time, and gets the scalar kernels.
set_target_properties(tk_optimizer PROPERTIES UNITY_BUILD OFF)
target_compile_definitions(tk_optimizer PRIVATE HWY_DISABLED_TARGETS=HWY_SSSE3)
