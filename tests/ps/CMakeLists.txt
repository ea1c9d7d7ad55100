tk_test(ps tk_ps tk_rpc tk_fault_file_system)
