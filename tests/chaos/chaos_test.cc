#include <gtest/gtest.h>

#include "tests/chaos/support/checks.h"
#include "tests/chaos/support/killer.h"

// Short by default. With TENSORKEEP_CHAOS_FAULTS=N each test runs jobs until N faults have hit, and
// TENSORKEEP_CHAOS_SEED picks other faults.
namespace tensorkeep {
namespace {

using enum Role;
using enum Harm;
using enum Moment;

// These leave a push logged and unanswered, or on some shards only, so that it is sent again.
std::vector<Episode> MidPushKills() {
  return {{{kShard, kKill, kMidPush}}, {{kWorker, kKill, kMidPush}}, {{kMaster, kKill, kMidPush}}};
}

TEST(ChaosTest, SyncJobEndsOnTheUndisturbedDigest) {
  Killer killer(UsualEpisodes(), 8);
  CheckSyncTraining(killer);
}

TEST(ChaosTest, SyncJobOnDiskEndsOnTheUndisturbedDigest) {
  Killer killer(UsualEpisodes(), 2);
  CheckSyncTraining(killer, {.flags = {"--durability", "disk"}});
}

TEST(ChaosTest, AsyncJobTrainsOnEachMinibatchOnce) {
  Killer killer(UsualEpisodes(), 4);
  CheckAsyncTraining(killer);
}

TEST(ChaosTest, AsyncPushesAreNeitherLostNorDoubled) {
  Killer killer(UsualEpisodes(), 4);
  CheckAsyncPushes(killer);
}

TEST(ChaosTest, PushesThatAreCutOffTakeEffectOnce) {
  Killer killer(MidPushKills(), 4);
  CheckAsyncPushes(killer);
}

TEST(ChaosTest, PushesThatAreCutOffTakeEffectOnceOnDisk) {
  Killer killer(MidPushKills(), 2);
  CheckAsyncPushes(killer, {"--durability", "disk"});
}

TEST(ChaosTest, SyncJobWithoutALogRollsBackAndEndsOnTheDigest) {
  Killer killer({{{kShard, kKill, kTraining}, {kShard, kKill, kShardRecovering}},
                 {{kShard, kKill, kCheckpointing}, {kWorker, kKill, kTraining}},
                 {{kShard, kFreezeAndKill, kTraining}, {kMaster, kKill, kShardRecovering}}},
                2);
  CheckSyncTraining(killer, {.flags = {"--durability", "none"}, .rolls_back = true});
}

TEST(ChaosTest, SyncJobThatLosesAShardsDiskRollsBackAndEndsOnTheDigest) {
  Killer killer({{{kShard, kLoseDisk, kTraining}}, {{kShard, kLoseDisk, kCheckpointing}}}, 1);
  CheckSyncTraining(killer, {.mirrored = true, .rolls_back = true});
}

TEST(ChaosTest, SyncJobThatLosesItsDirectoryRollsBackAndEndsOnTheDigest) {
  Killer killer({{{kMaster, kLoseDisk, kTraining}}, {{kMaster, kLoseDisk, kCheckpointing}}}, 1);
  CheckSyncTraining(killer, {.mirrored = true, .rolls_back = true});
}

}  // namespace
}  // namespace tensorkeep
