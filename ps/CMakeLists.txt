tk_library(ps PUBLIC tk_optimizer tk_checkpoint PRIVATE tk_rpc)
