tk_test(launcher tk_kubernetes)
