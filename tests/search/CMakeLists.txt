tk_test(search tk_search)
tk_test_cpu_levels(search)
