add_subdirectory(support)

tk_test(checkpoint tk_checkpoint tk_fault_file_system tk_proto tk_client tk_master tk_ps)
target_compile_definitions(checkpoint_test PRIVATE
                           TENSORKEEP_GOLDEN_DIR="${CMAKE_CURRENT_SOURCE_DIR}/golden")
# Otherwise RocksDB would call this program's unoptimized copies of std::string's methods.
target_compile_options(checkpoint_test PRIVATE -fvisibility-inlines-hidden)
