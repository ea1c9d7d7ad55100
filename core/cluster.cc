#include "core/cluster.h"

#include <absl/strings/str_format.h>

namespace tensorkeep {

std::string ShardServerName(IncarnationId incarnation, int32_t shard) {
  return absl::StrFormat("%016x/%d", incarnation, shard);
}

}  // namespace tensorkeep
