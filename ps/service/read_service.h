#pragma once

#include <vector>

#include "base/time.h"
#include "proto/framing.h"
#include "proto/shard.pb.h"
#include "ps/read/read.h"
#include "rpc/server/server.h"

// The Shard service's reading methods, which `tensorkeep serve` has too.
namespace tensorkeep::ps {

absl::Status ServePull(VersionSource& source, rpc::ServerCall& call);

absl::StatusOr<v1::DescribeReply> ServeDescribe(VersionSource& source,
                                                const v1::DescribeRequest& request,
                                                absl::Time deadline);

absl::Status ServeSearch(VersionSource& source, rpc::ServerCall& call);

absl::Status ServeGetModel(VersionSource& source, rpc::ServerCall& call);

// Answers a GetModel request, one ModelChunk at a time. No lock is held while a chunk is sent, so a
// slow reader holds nobody up. Each chunk's `next` keeps whatever the request's `resume` has beside
// its place.
absl::Status SendModel(VersionSource& source, const v1::GetModelRequest& request,
                       rpc::ServerCall& call);

// The call's deadline, which also ends a wait once the caller has gone.
base::Deadline DeadlineOf(const rpc::ServerCall& call);

// Reads the call's next message: returns its blocks, and puts its other fields in `head`.
absl::StatusOr<std::vector<proto::WireBlock>> ReadFramed(rpc::ServerCall& call,
                                                         google::protobuf::MessageLite& head);

}  // namespace tensorkeep::ps
