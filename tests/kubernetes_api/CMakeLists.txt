tk_test(kubernetes_api tk_kubernetes PkgConfig::httplib OpenSSL::SSL OpenSSL::Crypto)
