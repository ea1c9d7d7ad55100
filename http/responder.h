#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "http/server.h"

namespace tensorkeep::http {

// One client's bytes. A call that moves none has met the end or a deadline.
struct Wire {
  std::function<size_t(std::span<char>)> read;
  std::function<bool(std::string_view)> write;
  std::string unread;  // What has been read, and belongs to the next request.
};

// Turns a request's bytes into its reply's. Thread-safe.
class Responder {
 public:
  enum class Caller : uint8_t { kWelcome, kNotTheOwner, kOneTooMany };
  enum class Next : uint8_t {
    kRequest,
    kClose,
    kDrainAndClose,  // The client may still be sending, and would miss the reply if it were reset.
  };

  static std::unique_ptr<Responder> Make(const Options& options, Service service);
  virtual ~Responder() = default;

  // A head that is too long or too late gets no reply.
  virtual Next Respond(Wire& wire, Caller caller) = 0;
};

}  // namespace tensorkeep::http
