#include "tests/support/certificates.h"

#include <absl/strings/str_cat.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <stdexcept>

#include "base/system.h"

namespace tensorkeep {
namespace {

void RequireOfOpenSsl(bool succeeded) {
  if (!succeeded) throw std::runtime_error("OpenSSL could not make a test certificate");
}

template <class T, class Free>
std::unique_ptr<T, Free> Own(T* object, Free free) {
  RequireOfOpenSsl(object != nullptr);
  return {object, free};
}

// `write` is (BIO*) -> 1 on success.
template <class Write>
std::string PemText(const Write& write) {
  const auto memory = Own(BIO_new(BIO_s_mem()), BIO_free);
  RequireOfOpenSsl(write(memory.get()) == 1);
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(memory.get(), &text);
  return {text, size};
}

auto PemSource(const std::string& pem) { return Own(BIO_new_mem_buf(pem.c_str(), -1), BIO_free); }

auto ParseKey(const std::string& pem) {
  return Own(PEM_read_bio_PrivateKey(PemSource(pem).get(), nullptr, nullptr, nullptr),
             EVP_PKEY_free);
}

std::string NewKey() {
  const auto key = Own(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  return PemText([&](BIO* out) {
    return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

// Unsigned, and with one extension.
auto DraftCertificate(const std::string& key, absl::Duration lifetime, int extension,
                      const std::string& value) {
  auto draft = Own(X509_new(), X509_free);
  const uint64_t serial = base::RandomId();
  const std::string name = absl::StrCat("test-", serial);
  const auto added =
      Own(X509V3_EXT_conf_nid(nullptr, nullptr, extension, value.c_str()), X509_EXTENSION_free);
  RequireOfOpenSsl(
      X509_set_version(draft.get(), X509_VERSION_3) &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(draft.get()), serial) &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(draft.get()), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) &&
      X509_gmtime_adj(X509_getm_notBefore(draft.get()), -absl::ToInt64Seconds(absl::Hours(48))) &&
      X509_gmtime_adj(X509_getm_notAfter(draft.get()), absl::ToInt64Seconds(lifetime)) &&
      X509_set_pubkey(draft.get(), ParseKey(key).get()) &&
      X509_add_ext(draft.get(), added.get(), -1));
  return draft;
}

std::string SignCertificate(X509& draft, const X509& issuer, const std::string& issuer_key) {
  RequireOfOpenSsl(X509_set_issuer_name(&draft, X509_get_subject_name(&issuer)) &&
                   X509_sign(&draft, ParseKey(issuer_key).get(), EVP_sha256()));
  return PemText([&](BIO* out) { return PEM_write_bio_X509(out, &draft); });
}

}  // namespace

TestCa::TestCa() : key_(NewKey()) {
  const auto own =
      DraftCertificate(key_, absl::Hours(48), NID_basic_constraints, "critical,CA:TRUE");
  certificate_ = SignCertificate(*own, *own, key_);
}

Credentials TestCa::Issue(const std::vector<std::string>& names, absl::Duration lifetime) const {
  std::string listed;
  for (const std::string& name : names) {
    const bool is_ip = name.find(':') != std::string::npos ||
                       name.find_first_not_of("0123456789.") == std::string::npos;
    absl::StrAppend(&listed, listed.empty() ? "" : ",", is_ip ? "IP:" : "DNS:", name);
  }
  const std::string key = NewKey();
  const auto draft = DraftCertificate(key, lifetime, NID_subject_alt_name, listed);
  const auto issuer =
      Own(PEM_read_bio_X509(PemSource(certificate_).get(), nullptr, nullptr, nullptr), X509_free);
  return {
      .tls_cert = SignCertificate(*draft, *issuer, key_), .tls_key = key, .tls_ca = certificate_};
}

}  // namespace tensorkeep
