#pragma once

#include <string>

#include "tensorkeep/status.h"

// Checks PEM text before gRPC gets it, which would only log what is wrong. Each error is
// INVALID_ARGUMENT, and shows none of the text. Only rpc/ includes this.
namespace tensorkeep::rpc {

// One or more certificates, none of them damaged.
absl::Status CheckCertificates(const std::string& pem);

// The same, and the first has not expired.
absl::Status CheckChain(const std::string& pem);

// An unencrypted private key, for the first certificate of a chain that has been checked.
absl::Status CheckKey(const std::string& pem, const std::string& chain);

}  // namespace tensorkeep::rpc
