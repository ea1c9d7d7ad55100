tk_library(ps PUBLIC tk_optimizer tk_search tk_spill tk_checkpoint PRIVATE tk_rpc)
