#include "http/tls_context.h"

#include <openssl/err.h>

#include <span>
#include <string>

namespace tensorkeep::http {
namespace {

absl::Status TlsError(const std::string& what, const char* remedy) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " (", reason != nullptr ? reason : "no reason given", "); ", remedy));
}

absl::Status UseIdentity(SSL_CTX* context, const Credentials& credentials) {
  const auto chain = rpc::ReadCertificates(credentials.tls_cert);
  TK_RETURN_IF_ERROR(WithContext(chain.status(), "the TLS certificate"));
  const auto key = rpc::ReadPrivateKey(credentials.tls_key, chain->front());
  TK_RETURN_IF_ERROR(WithContext(key.status(), "the TLS key"));
  bool used = SSL_CTX_use_certificate(context, chain->front().get()) == 1;
  for (const rpc::Certificate& issuer : std::span(*chain).subspan(1)) {
    used = used && SSL_CTX_add1_chain_cert(context, issuer.get()) == 1;
  }
  if (used && SSL_CTX_use_PrivateKey(context, key->get()) == 1) return absl::OkStatus();
  return TlsError("the TLS certificate cannot be used", "issue another");
}

absl::Status DemandClientCertificates(SSL_CTX* context, const std::string& ca) {
  if (ca.empty()) {
    return absl::InvalidArgumentError("mutual TLS needs the CA of the clients' certificates");
  }
  const auto roots = rpc::ReadCertificates(ca);
  TK_RETURN_IF_ERROR(WithContext(roots.status(), "the TLS CA"));
  for (const rpc::Certificate& root : *roots) {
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

}  // namespace tensorkeep::http
