#pragma once

#include <absl/time/time.h>

#include "rpc/channel.h"

namespace tensorkeep::rpc {

// One way to carry calls to their servers: gRPC, or shared memory. It works only while its thread
// is inside one of these methods. Only rpc/ includes this.
class Transport {
 public:
  virtual ~Transport() = default;

  // The call must last until the transport is no longer busy, and then has its status.
  virtual void Start(Call& call) = 0;
  virtual bool busy() const = 0;
  // Moves the calls on. It waits for something to do, but not past `until`.
  virtual void Advance(absl::Time until) = 0;
  // Has the calls end with CANCELLED.
  virtual void Cancel() = 0;
};

inline absl::Status NoReplyError() { return absl::InternalError("the server sent no reply"); }

}  // namespace tensorkeep::rpc
