#pragma once

#include "core/cluster.h"
#include "core/status.h"
#include "core/tensor_spec.h"
#include "proto/common.pb.h"

// Between the wire's messages and core's types. Each FromProto validates what it returns.
namespace tensorkeep {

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

}  // namespace tensorkeep
