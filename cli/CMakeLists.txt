tk_library(cli COLD PUBLIC tk_host
                    PRIVATE tk_inference CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tk_cli PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")

add_executable(tensorkeep main.cc)
target_link_libraries(tensorkeep PRIVATE tk_cli)
