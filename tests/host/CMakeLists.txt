tk_test(host tk_host)
