#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/log/lock.h"
#include "ps/recovery/replay.h"
#include "ps/service/shard_server.h"
#include "ps/shard.h"

namespace tensorkeep::ps {

// What a recovery runs on. Tests replace it.
struct Machine {
  checkpoint::FileSystem& fs = checkpoint::LocalFileSystem();
  uint64_t boot = checkpoint::CurrentBoot();
  // A predecessor that has been killed may take a while to give back its memory.
  absl::Duration lock_timeout = absl::Minutes(5);
};

struct RecoveredShard {
  std::optional<checkpoint::ShardLock> lock;  // Unless the shard's log has it.
  std::unique_ptr<Shard> shard;
  std::string description;  // One line.
};

// Takes the shard's folder, loads its newest base, replays its log, and makes it log from there on.
// `version` follows the shard's meanwhile. An error for which IsLostLog() holds means that the job
// has to roll back; no other does.
absl::StatusOr<RecoveredShard> RecoverShard(const ShardServerOptions& options,
                                            std::atomic<Version>& version,
                                            const Machine& machine = {});

}  // namespace tensorkeep::ps
