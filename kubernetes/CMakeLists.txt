tk_library(kubernetes PUBLIC tk_job nlohmann_json::nlohmann_json PRIVATE CURL::libcurl yaml-cpp)
