#pragma once

#include <absl/strings/str_cat.h>

#include <cstdint>
#include <string>

// Addresses are "host:port". An IPv6 host is in brackets there.
namespace tensorkeep::base {

inline std::string JoinAddress(const std::string& host, int32_t port) {
  const bool bare_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

inline std::string HostOf(const std::string& address) {
  return address.substr(0, address.rfind(':'));
}

// Replaces the host of `address`, unless `host` is empty.
inline std::string WithHost(const std::string& address, const std::string& host) {
  if (host.empty()) return address;
  return HostOf(JoinAddress(host, 0)) + address.substr(HostOf(address).size());
}

// Whether listening there means on every interface.
inline bool IsWildcard(const std::string& host) {
  return host == "0.0.0.0" || host == "::" || host == "[::]";
}

}  // namespace tensorkeep::base
