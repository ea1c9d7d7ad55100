tk_test(failures tk_chaos_support)
