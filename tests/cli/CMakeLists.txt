tk_test(cli tk_cli nlohmann_json::nlohmann_json)
add_dependencies(cli_test tensorkeep)
target_compile_definitions(cli_test PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
