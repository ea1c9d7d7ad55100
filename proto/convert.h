#pragma once

#include "proto/common.pb.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/version.h"

// Between the wire's messages and core's types. Each FromProto validates what it returns.
namespace tensorkeep::proto {

v1::ClusterSettings ToProto(const ClusterSettings& settings);
absl::StatusOr<ClusterSettings> FromProto(const v1::ClusterSettings& settings);

v1::TensorSpec ToProto(const TensorSpec& spec);
absl::StatusOr<TensorSpec> FromProto(const v1::TensorSpec& spec);

v1::Retention ToProto(const Retention& retention);
Retention FromProto(const v1::Retention& retention);  // Validate its owner.

v1::Precision ToProto(Precision precision);
absl::StatusOr<Precision> FromProto(v1::Precision precision);

v1::ReadAt ToProto(ReadAt at);
absl::StatusOr<ReadAt> FromProto(const v1::ReadAt& at);

}  // namespace tensorkeep::proto
