tk_library(monitor PUBLIC tk_master tk_ps tk_worker
                   PRIVATE OpenSSL::SSL PkgConfig::httplib prometheus-cpp::core)
target_compile_definitions(tk_monitor PRIVATE TENSORKEEP_VERSION="${PROJECT_VERSION}")
