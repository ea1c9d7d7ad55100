#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "proto/shard.pb.h"
#include "tensorkeep/status.h"

// Writes and reads messages that have `repeated Block blocks = 15` without copying their ids and
// values. The result is ordinary protobuf, and any protobuf encoder's output is read.
namespace tensorkeep::proto {

// The size at which senders start another message. Smaller ones cost more in thread wake-ups than
// they gain in overlap.
inline constexpr size_t kChunkBytes = size_t{4} << 20;

struct WireBlock {
  v1::Block header;  // Without ids and values.
  base::Bytes ids;
  base::Bytes values;
};

// `head` is the message without its blocks.
base::Bytes Frame(const google::protobuf::MessageLite& head, std::span<const WireBlock> blocks);
absl::StatusOr<std::vector<WireBlock>> Unframe(const base::Bytes& message,
                                               google::protobuf::MessageLite& head);

}  // namespace tensorkeep::proto
