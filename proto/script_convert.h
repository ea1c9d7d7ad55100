#pragma once

#include "core/stage.h"
#include "proto/script.pb.h"
#include "tensorkeep/status.h"

// The Script service's gRPC paths, and conversions between its messages and core's types.
namespace tensorkeep::proto {

namespace methods {
inline constexpr const char* kGetRun = "/tensorkeep.v1.Script/GetRun";
inline constexpr const char* kNextInStage = "/tensorkeep.v1.Script/Next";
inline constexpr const char* kJoinGroup = "/tensorkeep.v1.Script/JoinGroup";
inline constexpr const char* kPublish = "/tensorkeep.v1.Script/Publish";
}  // namespace methods

using SumMessages = google::protobuf::Map<std::string, v1::Sum>;

void ToProto(const Sums& sums, SumMessages& out);
absl::StatusOr<Sums> FromProto(const SumMessages& sums);

v1::StageSpec ToProto(const StageSpec& spec);
absl::StatusOr<StageSpec> FromProto(const v1::StageSpec& spec);

v1::RunState ToProto(const RunState& run);
RunState FromProto(const v1::RunState& run);

v1::NextRequest ToProto(const StageRequest& request);
absl::StatusOr<StageRequest> FromProto(const v1::NextRequest& request);

v1::NextReply ToProto(const StageReply& reply);
absl::StatusOr<StageReply> FromProto(const v1::NextReply& reply);

v1::GroupRequest ToProto(const GroupRequest& request);
absl::StatusOr<GroupRequest> FromProto(const v1::GroupRequest& request);

v1::GroupPlace ToProto(const GroupPlace& place);
GroupPlace FromProto(const v1::GroupPlace& place);

}  // namespace tensorkeep::proto
