add_subdirectory(support)

tk_test(chaos tk_chaos_support)
