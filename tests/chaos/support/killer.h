#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "launcher/node.h"
#include "tests/chaos/support/watched_job.h"

namespace tensorkeep::chaos {

// For the jobs that a Killer works on.
inline constexpr absl::Duration kChaosHeartbeatTimeout = absl::Milliseconds(500);

enum class Harm : uint8_t {
  kKill,
  // SIGSTOP. A node is left for the master to find. A master is continued once the heartbeat
  // timeout has passed, so it must not blame its nodes.
  kFreeze,
  kPause,          // SIGSTOP, then soon SIGCONT.
  kFreezeAndKill,  // SIGSTOP, so that calls pile up, then SIGKILL.
  kHold,           // SIGSTOP, so that the next fault finds pushes on the other shards only.
  // SIGKILL, with a shard's files removed, or a master's whole directory. Needs a mirrored job.
  kLoseDisk,
  // Shard 0's link goes down for less than the heartbeat timeout, or for more.
  kShortCut,
  kLongCut,
};

enum class Moment : uint8_t {
  kTraining,
  kMidPush,  // A shard has just logged a push, and is unlikely to have answered.
  kCheckpointing,
  kShardRecovering,
  kMasterRecovering,
};

struct Fault {
  launcher::Role role;
  Harm harm;
  Moment moment;
};

// Faults that follow each other without waiting for progress. One that aims at a recovery needs one
// before it that causes that recovery.
using Episode = std::vector<Fault>;

// Every role, signal and moment. A job without workers passes over theirs.
std::vector<Episode> UsualEpisodes();

class Victim;

// Harms the processes of jobs, and counts the faults that hit a live one. The seed fixes the
// choices; where exactly they land is up to the machine.
class Killer {
 public:
  // Deals `episodes` in shuffled rounds, until `quota` faults have hit. $TENSORKEEP_CHAOS_FAULTS
  // replaces the quota, and $TENSORKEEP_CHAOS_SEED the seed.
  Killer(std::vector<Episode> episodes, int64_t quota,
         std::function<void(bool up)> set_link = nullptr);
  // Prints the tally and the seed.
  ~Killer();

  bool satisfied() const { return hits_ >= quota_; }
  void RaiseQuota() { quota_ = hits_ + 1; }

  // Returns when the job has ended or has had its share. Resumes each master that it kills.
  void Torment(WatchedJob& job);

 private:
  Episode Deal();
  absl::Duration UpTo(absl::Duration limit);
  // False if the job has ended.
  bool AwaitProgress(WatchedJob& job);
  void Inflict(const Fault& fault, WatchedJob& job);
  std::unique_ptr<Victim> Choose(const Fault& fault, WatchedJob& job);
  void Strike(Harm harm, const Victim& victim, WatchedJob& job);

  const std::vector<Episode> episodes_;
  int64_t quota_;
  const uint64_t seed_;
  const std::function<void(bool up)> set_link_;
  std::mt19937_64 random_;
  std::vector<Episode> hand_;
  std::map<std::tuple<launcher::Role, Harm, Moment>, int64_t> tally_;
  int64_t hits_ = 0;
  int64_t jobs_ = 0;
};

}  // namespace tensorkeep::chaos
