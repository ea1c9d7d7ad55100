tk_test(base tk_base)
