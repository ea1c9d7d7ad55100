tk_library(data PUBLIC tk_core
           PRIVATE FastFloat::fast_float nlohmann_json::nlohmann_json PkgConfig::utf8proc ZLIB::ZLIB)
