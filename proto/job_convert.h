#pragma once

#include "core/model_config.h"
#include "proto/job.pb.h"
#include "proto/job_record.pb.h"
#include "tensorkeep/status.h"

// The Job service's gRPC paths, and conversions between its messages and core's types.
namespace tensorkeep::proto {

namespace methods {
inline constexpr const char* kGetJob = "/tensorkeep.v1.Job/GetJob";
inline constexpr const char* kNextTask = "/tensorkeep.v1.Job/NextTask";
}  // namespace methods

v1::ModelConfig ToProto(const ModelConfig& config);
absl::StatusOr<ModelConfig> FromProto(const v1::ModelConfig& config);

inline constexpr int32_t kJobRecordFormat = 1;

// FAILED_PRECONDITION for a newer format, and DATA_LOSS if it does not parse.
absl::StatusOr<v1::JobRecord> ParseJobRecord(const std::string& json);

// Long messages are cut. The decoded status is never OK, whatever code was sent.
v1::TaskReport::Error EncodeError(const absl::Status& error);
absl::Status DecodeError(const v1::TaskReport::Error& error);

}  // namespace tensorkeep::proto
