tk_library(host PUBLIC tk_job tk_kubernetes tk_master tk_monitor
                PRIVATE tk_ps tk_worker nlohmann_json::nlohmann_json spdlog::spdlog)
# No hot path is here, so a quick build matters more. Not -O0: the linker would give this folder's
# slow copies of std::string to the whole process, RocksDB and gRPC included.
if(NOT TENSORKEEP_SANITIZE)
  target_compile_options(tk_host PRIVATE -O1)
endif()
