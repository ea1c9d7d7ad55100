tk_library(master COLD PUBLIC tk_checkpoint tk_client tk_data tk_job tk_metrics tk_rpc
                       PRIVATE tk_proto tk_s3 nlohmann_json::nlohmann_json)
