#pragma once

#include <string>

namespace tensorkeep {

// What a node or a client proves itself with, and trusts. All of a job's nodes have the same.
// With every field empty, calls are plain and anyone may make them.
struct Credentials {
  bool uses_tls() const { return !tls_cert.empty() || !tls_ca.empty(); }

  std::string token;  // Servers demand it of every call.
  // PEM text. A server needs the chain and its key for TLS, and a client for mutual TLS.
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;  // Signs the peers' certificates.
  std::string
      tls_server_name;      // What a server's certificate names. Empty: the host that is called.
  bool mutual_tls = false;  // Servers demand a certificate too.
};

}  // namespace tensorkeep
