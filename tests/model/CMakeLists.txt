tk_test(model tk_model PkgConfig::hwy)
