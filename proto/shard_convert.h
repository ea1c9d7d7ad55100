#pragma once

#include "core/operation.h"
#include "core/push_id.h"
#include "proto/framing.h"
#include "tensorkeep/status.h"

// Between the Shard service's messages and core's types.
namespace tensorkeep::proto {

WireBlock ToWire(Operation operation);
absl::StatusOr<Operation> FromWire(WireBlock block);

void SetPushId(const PushId& id, v1::PushRequest& request);
absl::StatusOr<PushId> GetPushId(const v1::PushRequest& request);

v1::Receipt ToProto(const Receipt& receipt);
absl::StatusOr<Receipt> FromProto(const v1::Receipt& receipt);

v1::StreamMark ToProto(const StreamMark& mark);
StreamMark FromProto(const v1::StreamMark& mark);

}  // namespace tensorkeep::proto
