# Too slow and large for every change, so ctest does not know it. Build and run long_test by name.
add_executable(long_test EXCLUDE_FROM_ALL large_model_test.cc)
target_link_libraries(long_test PRIVATE tk_client tk_master tk_ps tk_test_support GTest::gmock_main)

# A program of its own, as it moves its whole process into a network namespace.
add_executable(network_test EXCLUDE_FROM_ALL network_test.cc)
target_link_libraries(network_test PRIVATE tk_chaos_support GTest::gmock_main)
