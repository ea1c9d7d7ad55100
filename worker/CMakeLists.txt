tk_library(worker PUBLIC tk_client tk_metrics tk_model)
