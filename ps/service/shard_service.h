#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ps/shard.h"
#include "rpc/server/server.h"

namespace tensorkeep::ps {

// The tensorkeep.v1.Shard service: messages in, calls on `shard`, messages out.
std::vector<rpc::Method> ShardMethods(Shard& shard);

// Its Pull and Describe alone, for any source of reads. `begin` is called at the start of each
// call, on that call's thread.
std::vector<rpc::Method> LookupMethods(const std::function<std::unique_ptr<CallReads>()>& begin);

}  // namespace tensorkeep::ps
