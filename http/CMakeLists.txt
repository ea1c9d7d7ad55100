tk_library(http PUBLIC tk_rpc PRIVATE OpenSSL::SSL httplib)
