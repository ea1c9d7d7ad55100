tk_library(chaos_support PUBLIC tk_master tk_test_support nlohmann_json::nlohmann_json)
target_sources(tk_chaos_support PRIVATE ../../cli/program.cc)
target_compile_definitions(tk_chaos_support PRIVATE TENSORKEEP_PROGRAM="$<TARGET_FILE:tensorkeep>")
add_dependencies(tk_chaos_support tensorkeep)
