tk_library(cli PUBLIC tk_host PRIVATE tk_ps tk_serving CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(tk_cli PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
# Mostly header-only libraries that run once, so a quick build matters more. Not -O0: the linker
# would give this folder's slow copies of std::string to the whole process, RocksDB and gRPC included.
if(NOT TENSORKEEP_SANITIZE)
  target_compile_options(tk_cli PRIVATE -O1)
endif()

add_executable(tensorkeep main.cc)
target_link_libraries(tensorkeep PRIVATE tk_cli)
