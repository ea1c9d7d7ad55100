tk_test(serving tk_serving tk_client tk_master)
