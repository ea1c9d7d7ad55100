add_executable(chaos_writer main.cc)
target_link_libraries(chaos_writer PRIVATE tk_client)

tk_library(chaos_support PUBLIC tk_master tk_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(tk_chaos_support PRIVATE TENSORKEEP_WRITER="$<TARGET_FILE:chaos_writer>")
add_dependencies(tk_chaos_support tensorkeep chaos_writer)
