tk_library(serving PUBLIC tk_ps PRIVATE tk_rpc)
