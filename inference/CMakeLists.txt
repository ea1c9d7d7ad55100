tk_library(inference PUBLIC tk_http tk_model tk_serving
                     PRIVATE nlohmann_json::nlohmann_json simdjson::simdjson)
target_compile_definitions(tk_inference PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
