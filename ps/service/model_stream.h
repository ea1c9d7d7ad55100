#pragma once

#include <absl/functional/function_ref.h>

#include "proto/shard.pb.h"
#include "ps/read/reads.h"

namespace tensorkeep::ps {

// Answers Shard.GetModel, one ModelChunk at a time, until `send` returns false. No lock is held
// while a chunk is sent, so a slow reader holds nobody up. Each chunk's `next` keeps
// whatever the request's `resume` has beside its place.
absl::Status SendModel(CallReads& shard, const v1::GetModelRequest& request,
                       const base::Deadline& deadline,
                       absl::FunctionRef<bool(const base::Bytes&)> send);

}  // namespace tensorkeep::ps
