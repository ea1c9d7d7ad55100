#include "rpc/auth/pem.h"

#include <absl/cleanup/cleanup.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <utility>

namespace tensorkeep::rpc {
namespace {

using PemReader = std::unique_ptr<BIO, FreeWith<BIO_free>>;

PemReader ReaderOf(const std::string& pem) { return PemReader(BIO_new_mem_buf(pem.c_str(), -1)); }

// Without this, OpenSSL would ask at the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

}  // namespace

absl::StatusOr<std::vector<Certificate>> ReadCertificates(const std::string& pem) {
  // Errors that stay in this thread's queue would be taken for a later connection's.
  const absl::Cleanup clear_errors = ERR_clear_error;
  const PemReader reader = ReaderOf(pem);
  std::vector<Certificate> certificates;
  while (Certificate next{PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase, nullptr)}) {
    certificates.push_back(std::move(next));
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return absl::InvalidArgumentError("a certificate in it is damaged or cut short; copy it again");
  }
  if (!certificates.empty()) return certificates;
  return absl::InvalidArgumentError("it has no certificate; give PEM text with BEGIN CERTIFICATE");
}

absl::StatusOr<PrivateKey> ReadPrivateKey(const std::string& pem, const Certificate& certificate) {
  const absl::Cleanup clear_errors = ERR_clear_error;
  PrivateKey key(PEM_read_bio_PrivateKey(ReaderOf(pem).get(), nullptr, NoPassphrase, nullptr));
  if (!key) {
    return absl::InvalidArgumentError(
        "it has no private key that can be read; give one as PEM text, without a passphrase");
  }
  if (X509_check_private_key(certificate.get(), key.get()) == 1) return key;
  return absl::InvalidArgumentError(
      "it does not match the certificate, which must come first in its chain");
}

}  // namespace tensorkeep::rpc
