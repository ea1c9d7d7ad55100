tk_library(checkpoint PUBLIC tk_core PRIVATE tk_proto PkgConfig::rocksdb nlohmann_json::nlohmann_json PkgConfig::xxhash)
