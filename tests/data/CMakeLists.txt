tk_test(data tk_data ZLIB::ZLIB)
