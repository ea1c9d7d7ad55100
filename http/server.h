#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

// HTTP/1.1 under the same access rules as the RPCs, with a bound on everything.
namespace tensorkeep::http {

struct Request {
  std::string method;
  std::string path;           // Without its query.
  std::string custom_header;  // The value of Options::custom_header, or empty.
  std::string body;           // Unpacked.
};

struct Reply {
  int status = 200;
  std::string content_type;
  std::string body;
  std::map<std::string, std::string> headers;
};

// Both are called on several threads at once.
struct Service {
  std::function<Reply(const Request&)> answer;
  // Words the reply to a request that the server turns down itself. That has no body.
  std::function<Reply(const Request&, int status, const std::string& why)> refuse;
};

struct Options {
  std::string address;  // "host:port"; port 0 picks a free one.
  Credentials credentials;
  std::string advertised_host;  // A further name that a server on loopback answers to.
  absl::Duration request_timeout = absl::Seconds(3);  // For the handshake and the whole request.
  absl::Duration reply_timeout = absl::Seconds(10);
  // How long a connection stays open for another request. If it is 0, connections beyond the limit
  // wait in the kernel's backlog. Otherwise they get a 503.
  absl::Duration idle_timeout;
  size_t max_connections = 4;
  size_t max_body_bytes = 0;  // Of a POST, packed or not. 0: no body is read.
  bool compresses = true;     // Replies, for the clients that accept gzip.
  std::string custom_header;  // May be empty.
};

// Its threads take no signal. Destruction waits for an answer that is being made, and for no
// client.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, Service service);
  virtual ~Server() = default;

  // With the port that was bound.
  virtual const std::string& address() const = 0;
};

}  // namespace tensorkeep::http
