tk_library(core PUBLIC tk_base PRIVATE PkgConfig::xxhash)
