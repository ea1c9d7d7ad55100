tk_test(data tk_data PkgConfig::zstd ZLIB::ZLIB)
