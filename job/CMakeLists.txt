tk_library(job PUBLIC tk_launcher)
