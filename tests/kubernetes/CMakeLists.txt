tk_test(kubernetes tk_kubernetes PkgConfig::httplib OpenSSL::SSL OpenSSL::Crypto)
