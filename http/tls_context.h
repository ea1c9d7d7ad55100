#pragma once

#include <openssl/ssl.h>

#include <memory>

#include "rpc/auth/pem.h"
#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

namespace tensorkeep::http {

using TlsContext = std::unique_ptr<SSL_CTX, rpc::FreeWith<SSL_CTX_free>>;

// A server's side of TLS. Null if the credentials ask for none. Settings that are incomplete are an
// error, and never a server that is more open than was meant.
absl::StatusOr<TlsContext> MakeTlsContext(const Credentials& credentials);

}  // namespace tensorkeep::http
