#pragma once

#include <map>
#include <string>

#include "tensorkeep/status.h"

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

namespace rpc {

// Where Credentials are kept. Only paths go into arguments, environments and logs.
struct CredentialFiles {
  // From TENSORKEEP_TOKEN_FILE, TENSORKEEP_TLS_CERT, TENSORKEEP_TLS_KEY, TENSORKEEP_TLS_CA,
  // TENSORKEEP_TLS_SERVER_NAME and TENSORKEEP_MUTUAL_TLS.
  static CredentialFiles FromEnvironment();
  // All of those variables. An empty value means none, so nothing is inherited.
  std::map<std::string, std::string> ToEnvironment() const;

  // Reads and checks the files. Every error is INVALID_ARGUMENT, names the file, and shows no
  // secret.
  absl::StatusOr<Credentials> Load() const;

  std::string token;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_ca;
  std::string tls_server_name;
  bool mutual_tls = false;
};

}  // namespace rpc
}  // namespace tensorkeep
