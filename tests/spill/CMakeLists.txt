tk_test(spill tk_spill)
