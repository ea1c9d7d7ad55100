tk_test(launcher tk_launcher)
