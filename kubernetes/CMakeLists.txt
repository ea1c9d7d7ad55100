tk_library(kubernetes PUBLIC tk_launcher nlohmann_json::nlohmann_json PRIVATE CURL::libcurl yaml-cpp)
