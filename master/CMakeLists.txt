tk_library(master PUBLIC tk_checkpoint tk_client tk_data tk_job tk_metrics tk_rpc
                  PRIVATE tk_proto nlohmann_json::nlohmann_json)
set_source_files_properties(runtime/status_file.cc PROPERTIES COMPILE_OPTIONS -O1)  # Quicker to build.
