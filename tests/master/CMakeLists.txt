tk_test(master tk_master tk_ps SINGLE_THREADED state simulation)
