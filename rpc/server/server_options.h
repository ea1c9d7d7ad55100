#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <functional>
#include <string>

#include "tensorkeep/credentials.h"

namespace tensorkeep::rpc {

// Hears of each call that has ended, refused ones too, on that call's thread. `method` is the path
// of one of the server's methods.
using CallObserver =
    std::function<void(const std::string& method, absl::StatusCode code, absl::Duration took)>;

struct ServerOptions {
  // A call through a channel that was made for another name is UNAVAILABLE.
  std::string name;
  Credentials credentials;
  CallObserver observer;  // May be empty.
};

}  // namespace tensorkeep::rpc
