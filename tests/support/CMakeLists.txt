tk_library(test_support PUBLIC tk_launcher GTest::gmock PRIVATE OpenSSL::Crypto)
target_compile_definitions(tk_test_support PUBLIC TENSORKEEP_PROGRAM="$<TARGET_FILE:tensorkeep>")
