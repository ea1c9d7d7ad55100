tk_test(optimizer tk_optimizer tk_proto PkgConfig::hwy)
