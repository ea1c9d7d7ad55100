#include "rpc/auth/pem.h"

#include <absl/cleanup/cleanup.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>

namespace tensorkeep::rpc {
namespace {

using PemReader = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;

PemReader ReaderOf(const std::string& pem) { return {BIO_new_mem_buf(pem.c_str(), -1), BIO_free}; }

// Without this, OpenSSL would ask at the terminal.
int NoPassphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) { return -1; }

Certificate NextCertificate(const PemReader& reader) {
  return {PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassphrase, nullptr), X509_free};
}

}  // namespace

absl::Status CheckCertificates(const std::string& pem) {
  // Errors that stay in this thread's queue would be taken for a later connection's.
  const absl::Cleanup clear_errors = ERR_clear_error;
  const PemReader reader = ReaderOf(pem);
  int count = 0;
  while (NextCertificate(reader)) ++count;
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return absl::InvalidArgumentError("a certificate in it is damaged or cut short; copy it again");
  }
  if (count > 0) return absl::OkStatus();
  return absl::InvalidArgumentError("it has no certificate; give PEM text with BEGIN CERTIFICATE");
}

absl::Status CheckChain(const std::string& pem) {
  TK_RETURN_IF_ERROR(CheckCertificates(pem));
  const Certificate first = NextCertificate(ReaderOf(pem));
  if (X509_cmp_current_time(X509_get0_notAfter(first.get())) > 0) return absl::OkStatus();
  return absl::InvalidArgumentError("it has expired; renew it");
}

absl::Status CheckKey(const std::string& pem, const std::string& chain) {
  const absl::Cleanup clear_errors = ERR_clear_error;
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(ReaderOf(pem).get(), nullptr, NoPassphrase, nullptr), EVP_PKEY_free);
  if (!key) {
    return absl::InvalidArgumentError(
        "it has no private key that can be read; give one as PEM text, without a passphrase");
  }
  if (X509_check_private_key(NextCertificate(ReaderOf(chain)).get(), key.get()) == 1) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "it does not match the certificate, which must come first in its chain");
}

}  // namespace tensorkeep::rpc
