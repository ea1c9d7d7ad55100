tk_library(test_support PUBLIC tk_core GTest::gmock PRIVATE OpenSSL::Crypto)
