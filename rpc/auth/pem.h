#pragma once

#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>
#include <string>
#include <vector>

#include "tensorkeep/status.h"

// Reads PEM text. Each error is INVALID_ARGUMENT, calls the text "it", and shows none of it.
namespace tensorkeep::rpc {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};
using Certificate = std::unique_ptr<X509, FreeWith<X509_free>>;
using PrivateKey = std::unique_ptr<EVP_PKEY, FreeWith<EVP_PKEY_free>>;

// One or more certificates, none of them damaged.
absl::StatusOr<std::vector<Certificate>> ReadCertificates(const std::string& pem);

// An unencrypted private key, which must be the one of `certificate`.
absl::StatusOr<PrivateKey> ReadPrivateKey(const std::string& pem, const Certificate& certificate);

}  // namespace tensorkeep::rpc
