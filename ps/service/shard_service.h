#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ps/shard.h"
#include "rpc/server/server.h"

namespace tensorkeep::ps {

// The tensorkeep.v1.Shard service: messages in, calls on `shard`, messages out.
std::vector<rpc::Method> ShardMethods(Shard& shard);

}  // namespace tensorkeep::ps
