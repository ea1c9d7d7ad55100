#include "rpc/auth/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/descriptor.h"
#include "base/file_system.h"
#include "base/system.h"
#include "rpc/auth/pem.h"

namespace tensorkeep::rpc {
namespace {

constexpr const char* kTokenFileVariable = "TENSORKEEP_TOKEN_FILE";
constexpr const char* kCertVariable = "TENSORKEEP_TLS_CERT";
constexpr const char* kKeyVariable = "TENSORKEEP_TLS_KEY";
constexpr const char* kCaVariable = "TENSORKEEP_TLS_CA";
constexpr const char* kServerNameVariable = "TENSORKEEP_TLS_SERVER_NAME";
constexpr const char* kMutualVariable = "TENSORKEEP_MUTUAL_TLS";

constexpr const char* kTheToken = "the token";
constexpr const char* kTheCert = "the TLS certificate";
constexpr const char* kTheKey = "the TLS key";
constexpr const char* kTheCa = "the TLS CA";

constexpr size_t kLongestToken = 4096;  // gRPC allows a call 8 KiB of headers.
constexpr off_t kLargestFile = 4 << 20;

// `path` may be empty.
absl::Status About(const char* what, const std::string& path, const absl::Status& status) {
  return WithContext(status, absl::StrCat(what, path.empty() ? "" : " in ", path));
}

absl::Status Unreadable() {
  return absl::InvalidArgumentError("cannot read it: " + base::LastSystemError());
}

// A file's text, without the whitespace around it.
absl::StatusOr<std::string> ReadTrimmed(const std::string& path) {
  // Without O_NONBLOCK, a pipe would hang the call.
  const base::UniqueDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.get() < 0) return Unreadable();
  struct stat about = {};
  if (fstat(file.get(), &about) != 0) return Unreadable();
  if (!S_ISREG(about.st_mode)) return absl::InvalidArgumentError("that is not a regular file");
  if (about.st_size > kLargestFile) return absl::InvalidArgumentError("the file is far too large");
  std::string text(about.st_size, '\0');
  const ssize_t size = read(file.get(), text.data(), text.size());
  if (size < 0) return Unreadable();
  text.resize(size);
  absl::StripAsciiWhitespace(&text);
  return text;
}

// No path gives no text. An empty file is an error, since it would turn a protection off.
absl::StatusOr<std::string> ReadCredential(const char* what, const std::string& path) {
  if (path.empty()) return std::string();
  absl::StatusOr<std::string> text = ReadTrimmed(path);
  if (text.ok() && text->empty()) text = absl::InvalidArgumentError("the file is empty");
  TK_RETURN_IF_ERROR(About(what, path, text.status()));
  return text;
}

// gRPC aborts on a header that is not printable.
absl::Status CheckTokenText(const std::string& token) {
  if (token.size() <= kLongestToken && std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("it must be one word of up to ", kLongestToken, " printable ASCII characters"));
}

absl::Status CheckCombination(const Credentials& given, const CredentialFiles& files) {
  const auto lacks = [](const char* what, const char* variable) {
    return absl::InvalidArgumentError(absl::StrCat("it needs ", what, " (", variable, ")"));
  };
  if (!given.tls_key.empty() && given.tls_cert.empty()) {
    return About(kTheKey, files.tls_key, lacks("its certificate", kCertVariable));
  }
  if (!given.tls_cert.empty() && given.tls_key.empty()) {
    return About(kTheCert, files.tls_cert, lacks("its key", kKeyVariable));
  }
  if (given.mutual_tls && given.tls_ca.empty()) {
    return WithContext(lacks("the CA that signs the peers' certificates", kCaVariable),
                       "mutual TLS");
  }
  if (given.mutual_tls && given.tls_cert.empty()) {
    return WithContext(lacks("a certificate and its key", kCertVariable), "mutual TLS");
  }
  if (!given.tls_server_name.empty() && !given.uses_tls()) {
    return WithContext(lacks("TLS, so give a CA", kCaVariable), "the TLS server name");
  }
  if (!std::ranges::all_of(given.tls_server_name, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the TLS server name must be a host name or an IP address");
  }
  return absl::OkStatus();
}

// gRPC would only log what is wrong. `files` are for the messages.
absl::Status CheckCredentials(const Credentials& given, const CredentialFiles& files) {
  TK_RETURN_IF_ERROR(About(kTheToken, files.token, CheckTokenText(given.token)));
  TK_RETURN_IF_ERROR(CheckCombination(given, files));
  if (!given.tls_ca.empty()) {
    TK_RETURN_IF_ERROR(About(kTheCa, files.tls_ca, ReadCertificates(given.tls_ca).status()));
  }
  if (given.tls_cert.empty()) return absl::OkStatus();
  const absl::StatusOr<std::vector<Certificate>> chain = ReadCertificates(given.tls_cert);
  TK_RETURN_IF_ERROR(About(kTheCert, files.tls_cert, chain.status()));
  if (X509_cmp_current_time(X509_get0_notAfter(chain->front().get())) <= 0) {
    return About(kTheCert, files.tls_cert, absl::InvalidArgumentError("it has expired; renew it"));
  }
  return About(kTheKey, files.tls_key, ReadPrivateKey(given.tls_key, chain->front()).status());
}

// Makes a file that only this user can read, whole or not at all. Unless told to `replace`, it
// leaves in place a file that a rival has made meanwhile.
absl::Status PublishSecret(const std::string& path, const std::string& text, bool replace) {
  base::FileSystem& fs = base::LocalFileSystem();
  const std::string name = absl::StrCat(path, ".", absl::Hex(base::RandomId()));
  TK_ASSIGN_OR_RETURN(std::unique_ptr<base::WritableFile> file, fs.CreatePrivate(name));
  {
    base::DraftFile draft(fs, std::move(file), name, path);
    TK_RETURN_IF_ERROR(draft.Append(text));
    TK_RETURN_IF_ERROR(draft.Sync());
    TK_RETURN_IF_ERROR(replace ? draft.Publish() : draft.PublishIfAbsent());
  }
  const absl::Status synced = base::SyncParent(fs, path);
  return absl::IsUnimplemented(synced) ? absl::OkStatus() : synced;
}

}  // namespace

CredentialFiles CredentialFiles::FromEnvironment() {
  const std::string mutual = absl::AsciiStrToLower(base::EnvironmentVariable(kMutualVariable));
  return {.token = base::EnvironmentVariable(kTokenFileVariable),
          .tls_cert = base::EnvironmentVariable(kCertVariable),
          .tls_key = base::EnvironmentVariable(kKeyVariable),
          .tls_ca = base::EnvironmentVariable(kCaVariable),
          .tls_server_name = base::EnvironmentVariable(kServerNameVariable),
          // A misspelt value errs on the safe side.
          .mutual_tls = !mutual.empty() && mutual != "0" && mutual != "false"};
}

std::map<std::string, std::string> CredentialFiles::ToEnvironment() const {
  return {{kTokenFileVariable, token},
          {kCertVariable, tls_cert},
          {kKeyVariable, tls_key},
          {kCaVariable, tls_ca},
          {kServerNameVariable, tls_server_name},
          {kMutualVariable, mutual_tls ? "1" : ""}};
}

absl::StatusOr<Credentials> CredentialFiles::Load() const {
  Credentials loaded = {.tls_server_name = tls_server_name, .mutual_tls = mutual_tls};
  TK_ASSIGN_OR_RETURN(loaded.token, ReadCredential(kTheToken, token));
  TK_ASSIGN_OR_RETURN(loaded.tls_cert, ReadCredential(kTheCert, tls_cert));
  TK_ASSIGN_OR_RETURN(loaded.tls_key, ReadCredential(kTheKey, tls_key));
  TK_ASSIGN_OR_RETURN(loaded.tls_ca, ReadCredential(kTheCa, tls_ca));
  TK_RETURN_IF_ERROR(CheckCredentials(loaded, *this));
  return loaded;
}

absl::Status Validate(const Credentials& credentials) { return CheckCredentials(credentials, {}); }

absl::StatusOr<std::string> NewToken() {
  std::string bits(32, '\0');
  if (getentropy(bits.data(), bits.size()) == 0) return absl::BytesToHexString(bits);
  return absl::ErrnoToStatus(errno, "cannot get random bits for a token");
}

absl::Status EnsureTokenFile(const std::string& path) {
  const absl::StatusOr<std::string> present = ReadTrimmed(path);
  const bool blank = present.ok() && present->empty();
  if (blank || access(path.c_str(), F_OK) != 0) {
    TK_ASSIGN_OR_RETURN(const std::string token, NewToken());
    TK_RETURN_IF_ERROR(WithContext(PublishSecret(path, token + "\n", /*replace=*/blank),
                                   "cannot write a token to " + path));
  }
  return CredentialFiles{.token = path}.Load().status();
}

bool IsLoopback(const std::string& host) {
  constexpr uint8_t kLoopbackNetwork = 127;
  if (absl::EqualsIgnoreCase(host, "localhost")) return true;
  if (in_addr v4 = {}; inet_pton(AF_INET, host.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == kLoopbackNetwork;
  }
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string bare = bracketed ? host.substr(1, host.size() - 2) : host;
  in6_addr v6 = {};
  if (inet_pton(AF_INET6, bare.c_str(), &v6) != 1) return false;
  return IN6_IS_ADDR_LOOPBACK(&v6) ||
         (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == kLoopbackNetwork);
}

}  // namespace tensorkeep::rpc
