#include <gtest/gtest.h>

#include "tests/chaos/support/checks.h"
#include "tests/chaos/support/killer.h"
#include "tests/support/scratch_dir.h"

// Short by default. With TENSORKEEP_CHAOS_FAULTS=N each test runs jobs until N faults have hit, and
// TENSORKEEP_CHAOS_SEED picks other faults.
namespace tensorkeep::chaos {
namespace {

using enum launcher::Role;
using enum Harm;
using enum Moment;

// A push that is logged and not answered comes again from its client.
std::vector<Episode> KillsBeforeTheAnswer() { return {{{kShard, kKill, kMidPush}}}; }

// A push that reached only some shards comes again from the worker that takes over its task.
std::vector<Episode> KillsBetweenShards() {
  return {{{kShard, kKill, kMidPush}}, {{kShard, kHold, kMidPush}, {kMaster, kKill, kTraining}}};
}

TEST(ChaosTest, SyncJobEndsOnTheUndisturbedDigest) {
  Killer killer(UsualEpisodes(), 6);
  CheckSyncTraining(killer);
}

// Each of the four bounds takes rows or counters away in this job.
TEST(ChaosTest, SyncJobThatAdmitsAndEvictsEndsOnTheUndisturbedDigest) {
  const Arguments bounds = {"--admit-after", "2",    "--evict-after",  "30",
                            "--max-rows",    "1024", "--max-counters", "1024"};
  for (const int shards : {2, 3}) {
    Killer killer(UsualEpisodes(), 4);
    CheckSyncTraining(killer, {.model_flags = bounds, .shards = shards});
  }
}

Arguments CacheOfAFewRows(const ScratchDir& spill) {
  return {"--spill-dir", spill.path(), "--cache-bytes", "500"};
}

TEST(ChaosTest, SyncJobThatSpillsEndsOnTheUndisturbedDigest) {
  const ScratchDir spill;
  for (const Arguments& bounds :
       {Arguments(), Arguments{"--admit-after", "2", "--evict-after", "30"}}) {
    Killer killer(UsualEpisodes(), 4);
    CheckSyncTraining(killer, {.flags = CacheOfAFewRows(spill), .model_flags = bounds});
  }
}

TEST(ChaosTest, AsyncPushesToShardsThatSpillAreNeitherLostNorDoubled) {
  const ScratchDir spill;
  Killer killer(UsualEpisodes(), 3);
  CheckAsyncPushes(killer, CacheOfAFewRows(spill));
}

TEST(ChaosTest, SyncJobOnDiskCompletesPushesThatAreCutOff) {
  Killer killer(KillsBetweenShards(), 3);
  CheckSyncTraining(killer, {.flags = {"--durability", "disk"}});
}

TEST(ChaosTest, AsyncJobTrainsOnEachMinibatchOnce) {
  Killer killer(UsualEpisodes(), 3);
  CheckAsyncTraining(killer);
}

TEST(ChaosTest, AsyncJobCompletesPushesThatAreCutOff) {
  Killer killer(KillsBetweenShards(), 3);
  CheckAsyncTraining(killer);
}

TEST(ChaosTest, AsyncPushesAreNeitherLostNorDoubled) {
  Killer killer(UsualEpisodes(), 3);
  CheckAsyncPushes(killer);
}

TEST(ChaosTest, UnansweredPushesTakeEffectOnce) {
  Killer killer(KillsBeforeTheAnswer(), 5);
  CheckAsyncPushes(killer);
}

TEST(ChaosTest, UnansweredPushesTakeEffectOnceOnDisk) {
  Killer killer(KillsBeforeTheAnswer(), 2);
  CheckAsyncPushes(killer, {"--durability", "disk"});
}

TEST(ChaosTest, LargePushesOfWritersThatDieAndReturnAreWholeOrAbsent) {
  Killer killer(UsualEpisodes(), 4);
  CheckWritersWithoutIds(killer);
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
}  // namespace tensorkeep::chaos
