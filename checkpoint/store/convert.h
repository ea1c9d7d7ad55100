#pragma once

#include "checkpoint/store/manifest.h"
#include "tensorkeep/status.h"

// Between the messages of proto/checkpoint.pb.h, which callers include, and their structs. Each
// FromProto validates what it returns.
namespace tensorkeep::v1 {
class Manifest;
class SavedStreams;
class ShardReport;
}  // namespace tensorkeep::v1

namespace tensorkeep::checkpoint {

v1::SavedStreams ToProto(const SavedStreams& streams);
absl::StatusOr<SavedStreams> FromProto(const v1::SavedStreams& streams);

v1::ShardReport ToProto(const ShardReport& report);
absl::StatusOr<ShardReport> FromProto(const v1::ShardReport& report);

v1::Manifest ToProto(const Manifest& manifest);
absl::StatusOr<Manifest> FromProto(const v1::Manifest& manifest);

}  // namespace tensorkeep::checkpoint
