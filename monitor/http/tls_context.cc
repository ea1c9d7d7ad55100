#include "monitor/http/tls_context.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include <string>
#include <utility>
#include <vector>

namespace tensorkeep::monitor {
namespace {

using Certificate = std::unique_ptr<X509, FreeWith<X509_free>>;
using PemReader = std::unique_ptr<BIO, FreeWith<BIO_free>>;

PemReader ReaderOf(const std::string& pem) {
  return PemReader(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

// OpenSSL's default would ask on the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

absl::Status TlsError(const std::string& what, const char* remedy) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " (", reason != nullptr ? reason : "no reason given", "); ", remedy));
}

absl::StatusOr<std::vector<Certificate>> ReadCertificates(const std::string& pem,
                                                          const char* what) {
  std::vector<Certificate> certificates;
  const PemReader reader = ReaderOf(pem);
  while (Certificate next{PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)}) {
    certificates.push_back(std::move(next));
  }
  if (certificates.empty() || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return TlsError(absl::StrCat(what, " cannot be read"), "give certificates in PEM");
  }
  ERR_clear_error();
  return certificates;
}

absl::Status UseIdentity(SSL_CTX* context, const Credentials& credentials) {
  TK_ASSIGN_OR_RETURN(const std::vector<Certificate> chain,
                      ReadCertificates(credentials.tls_cert, "the TLS certificate"));
  bool used = SSL_CTX_use_certificate(context, chain.front().get()) == 1;
  for (size_t i = 1; used && i < chain.size(); ++i) {
    used = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  }
  if (!used) return TlsError("the TLS certificate cannot be used", "issue another");

  const std::unique_ptr<EVP_PKEY, FreeWith<EVP_PKEY_free>> key(
      PEM_read_bio_PrivateKey(ReaderOf(credentials.tls_key).get(), nullptr, NoPassword, nullptr));
  if (!key) return TlsError("the TLS key cannot be read", "give it in PEM, without a password");
  if (SSL_CTX_use_PrivateKey(context, key.get()) != 1 || SSL_CTX_check_private_key(context) != 1) {
    return TlsError("the TLS key does not fit", "give the key of the chain's first certificate");
  }
  return absl::OkStatus();
}

absl::Status DemandClientCertificates(SSL_CTX* context, const std::string& ca) {
  if (ca.empty()) {
    return absl::InvalidArgumentError("mutual TLS needs the CA of the clients' certificates");
  }
  TK_ASSIGN_OR_RETURN(const std::vector<Certificate> roots, ReadCertificates(ca, "the TLS CA"));
  for (const Certificate& root : roots) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root.get()) != 1) {
      return TlsError("the TLS CA cannot be used", "give another");
    }
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TlsContext> MakeTlsContext(const Credentials& credentials) {
  if (!credentials.uses_tls() && !credentials.mutual_tls && credentials.tls_key.empty()) {
    return TlsContext();
  }
  if (credentials.tls_cert.empty() || credentials.tls_key.empty()) {
    return absl::InvalidArgumentError("a server with TLS needs both a certificate and its key");
  }
  ERR_clear_error();
  TlsContext context(SSL_CTX_new(TLS_server_method()));
  if (!context || SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) != 1) {
    return TlsError("TLS cannot be set up", "check OpenSSL's configuration");
  }
  // No session is kept, so every connection proves itself afresh.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context.get(), 0);
  TK_RETURN_IF_ERROR(UseIdentity(context.get(), credentials));
  if (credentials.mutual_tls) {
    TK_RETURN_IF_ERROR(DemandClientCertificates(context.get(), credentials.tls_ca));
  }
  return context;
}

}  // namespace tensorkeep::monitor
