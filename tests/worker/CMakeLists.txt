tk_test(worker tk_worker tk_master tk_ps)
