tk_library(checkpoint PUBLIC tk_core PRIVATE tk_proto PkgConfig::rocksdb PkgConfig::xxhash)
