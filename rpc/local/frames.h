#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "rpc/local/pipe.h"
#include "tensorkeep/status.h"

// A pipe carries one call after another. The client sends a start, its messages and an end. The
// server sends its messages, and an end with the status. The messages are those of gRPC.
namespace tensorkeep::rpc {

struct Frame {
  enum class Kind : uint64_t { kStart, kMessage, kEnd };

  struct Header {
    Kind kind;
    uint64_t size;
  };

  // A start has a timeout in nanoseconds and a method. The server's end has a code and a message.
  static Frame Of(Kind kind, int64_t number, const std::string& text);
  absl::StatusOr<std::pair<int64_t, std::string>> NumberAndText() const;

  void AppendTo(base::Bytes& stream) const;

  Kind kind;
  base::Bytes payload;
};

// Writes as much as fits without waiting. True once `stream` has none left.
bool WriteSome(SharedPipe& pipe, base::BytesReader& stream);

// Copies frames out of a pipe, into memory that only this process has.
class FrameReader {
 public:
  // Reads what has arrived of the next frame, which it returns once it is whole. After an error the
  // pipe is of no more use.
  absl::StatusOr<std::optional<Frame>> ReadSome(SharedPipe& pipe);

 private:
  Frame::Header header_ = {};
  size_t header_bytes_ = 0;
  std::shared_ptr<std::byte[]> payload_;
  size_t payload_bytes_ = 0;
};

}  // namespace tensorkeep::rpc
