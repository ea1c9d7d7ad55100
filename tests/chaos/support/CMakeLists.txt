add_executable(chaos_writer main.cc)
target_link_libraries(chaos_writer PRIVATE tk_client)

tk_library(chaos_support PUBLIC tk_master tk_test_support nlohmann_json::nlohmann_json)
target_sources(tk_chaos_support PRIVATE ../../cli/program.cc)
target_compile_definitions(tk_chaos_support PRIVATE TENSORKEEP_PROGRAM="$<TARGET_FILE:tensorkeep>"
                                                    TENSORKEEP_WRITER="$<TARGET_FILE:chaos_writer>")
add_dependencies(tk_chaos_support tensorkeep chaos_writer)
