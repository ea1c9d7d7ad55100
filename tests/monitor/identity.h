#pragma once

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>
#include <string>

namespace tensorkeep::monitor {

// A fresh key, and a certificate for it that names 127.0.0.1.
class Identity {
 public:
  enum class Kind : uint8_t { kAuthority, kLeaf };

  // Without an issuer it signs itself.
  Identity(const std::string& name, Kind kind, const Identity* issuer = nullptr) {
    if (issuer == nullptr) issuer = this;
    X509_set_version(certificate(), X509_VERSION_3);
    ASN1_INTEGER_set(X509_get_serialNumber(certificate()), 1);
    X509_gmtime_adj(X509_getm_notBefore(certificate()), -3600);
    X509_gmtime_adj(X509_getm_notAfter(certificate()), 24 * 3600);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate()), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
    X509_set_issuer_name(certificate(), X509_get_subject_name(issuer->certificate()));
    X509_set_pubkey(certificate(), key());
    Extend(NID_basic_constraints, kind == Kind::kAuthority ? "critical,CA:TRUE" : "CA:FALSE");
    Extend(NID_subject_alt_name, "IP:127.0.0.1");
    X509_sign(certificate(), issuer->key(), EVP_sha256());
  }

  X509* certificate() const { return certificate_.get(); }
  EVP_PKEY* key() const { return key_.get(); }

  std::string CertificatePem() const {
    return Written([&](BIO* out) { PEM_write_bio_X509(out, certificate()); });
  }

  std::string KeyPem(const std::string& password = "") const {
    return Written([&](BIO* out) {
      PEM_write_bio_PKCS8PrivateKey(out, key(), password.empty() ? nullptr : EVP_aes_128_cbc(),
                                    password.data(), static_cast<int>(password.size()), nullptr,
                                    nullptr);
    });
  }

 private:
  void Extend(int kind, const char* value) const {
    const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> extension(
        X509V3_EXT_conf_nid(nullptr, nullptr, kind, value), X509_EXTENSION_free);
    X509_add_ext(certificate(), extension.get(), -1);
  }

  template <class Write>
  static std::string Written(const Write& write) {
    const std::unique_ptr<BIO, decltype(&BIO_free)> out(BIO_new(BIO_s_mem()), BIO_free);
    write(out.get());
    char* text = nullptr;
    const auto size = static_cast<size_t>(BIO_get_mem_data(out.get(), &text));
    return {text, size};
  }

  std::shared_ptr<EVP_PKEY> key_{EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free};
  std::shared_ptr<X509> certificate_{X509_new(), X509_free};
};

}  // namespace tensorkeep::monitor
