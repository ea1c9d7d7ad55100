#pragma once

#include "cli/flags/flag_group.h"
#include "job/description.h"

namespace tensorkeep::cli {

inline constexpr const char* kAccessGroup = "Access";

// The files that a server or its client proves itself with.
inline void AddCredentialFlags(FlagGroup group, rpc::CredentialFiles& files,
                               const char* token_help) {
  group.Text("--token-file", "FILE", files.token, token_help);
  group.Text("--tls-cert", "FILE", files.tls_cert, "A certificate chain, in PEM");
  group.Text("--tls-key", "FILE", files.tls_key, "Its key");
  group.Text("--tls-ca", "FILE", files.tls_ca, "The authority that signed it");
  group.Text("--tls-server-name", "NAME", files.tls_server_name, "What it names [the host called]");
}

inline void AddAccessFlags(CLI::App& command, job::Access& access) {
  FlagGroup group(command, kAccessGroup);
  group.Text("--listen-host", "HOST", access.endpoints.host, "Where nodes listen [127.0.0.1]");
  group.Text("--advertise-host", "HOST", access.endpoints.advertised_host,
             "Their name for clients [the same]");
  group.Whole("--metrics-port", "P", 1, UINT16_MAX, Into(access.endpoints.metrics_port),
              "Serve Prometheus from this port on");
  AddCredentialFlags(group, access.credentials, "Callers need it [made beyond loopback]");
  group.Switch("--mutual-tls", access.credentials.mutual_tls, "Callers need a certificate too")
      ->needs("--tls-cert", "--tls-ca")
      ->option_text(" ");
  group.Switch("--insecure", access.insecure, "Need no token beyond loopback")
      ->excludes("--token-file")
      ->option_text(" ");
}

}  // namespace tensorkeep::cli
