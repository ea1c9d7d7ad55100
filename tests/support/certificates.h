#pragma once

#include <absl/time/time.h>

#include <string>
#include <vector>

#include "tensorkeep/credentials.h"

namespace tensorkeep {

// A certificate authority with a fresh key.
class TestCa {
 public:
  TestCa();

  // Its own, as PEM text.
  const std::string& certificate() const { return certificate_; }

  // A new `tls_key`, its `tls_cert` for servers and clients alike, and this CA as `tls_ca`. Each
  // name is a host name or an IP address. A negative `lifetime` gives one that has expired.
  Credentials Issue(const std::vector<std::string>& names = {"127.0.0.1", "localhost"},
                    absl::Duration lifetime = absl::Hours(24)) const;

 private:
  std::string key_;
  std::string certificate_;
};

}  // namespace tensorkeep
