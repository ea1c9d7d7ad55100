#include <absl/strings/str_format.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "tests/chaos/support/checks.h"

namespace tensorkeep::chaos {
namespace {

using nlohmann::json;

constexpr int kBatchSize = 16;
constexpr int kBatchesPerEpoch = 100;
constexpr int kEpochs = 2;

// New users turn up throughout the first epoch, so the tables grow while the job runs.
std::string ChaosClicks(uint32_t seed, int records) {
  std::mt19937 random(seed);
  std::string text = "clicked,user,ad,price\n";
  for (int i = 0; i < records; ++i) {
    const uint32_t user = random() % 2000;
    const uint32_t ad = random() % 50;
    const uint32_t price = random() % 100;
    absl::StrAppendFormat(&text, "%d,u%d,a%d,%d.5\n", user % 50 + ad > price, user, ad, price);
  }
  return text;
}

// Dense tensors, tables and optimizer state, with checkpoints and evaluations along the way.
Arguments TrainCommand(const ScratchDir& data) {
  return Arguments{"train", "--model", "deepfm", "--hidden", "8", "--optimizer", "adam"} +
         Arguments{"--data",
                   data.Write("train.csv", ChaosClicks(1, kBatchesPerEpoch * kBatchSize))} +
         Arguments{"--eval-data", data.Write("eval.csv", ChaosClicks(2, 200))} +
         Arguments{"--batch-size", absl::StrCat(kBatchSize), "--epochs", absl::StrCat(kEpochs)};
}

void TrainUnderFire(Killer& killer, const Arguments& command, const ChaosSetup& setup,
                    const std::function<void(const json&)>& check) {
  bool rolled_back = false;
  int second_chances = 3;
  while (!killer.satisfied() && !::testing::Test::HasFailure()) {
    WatchedJob job(command + Arguments{"--workers", "3"} + ChaosFlags(setup.shards) + setup.flags,
                   setup.mirrored);
    killer.Torment(job);
    if (::testing::Test::HasFailure()) return;
    ASSERT_EQ(job.AwaitExit(), 0) << job.Report();
    EXPECT_EQ(job.status().state(), master::ConditionType::kSucceeded);
    check(job.master().json());
    rolled_back |= job.reasons().contains("RolledBack");
    EXPECT_TRUE(setup.rolls_back || !rolled_back) << "the job rolled back";
    ASSERT_FALSE(::testing::Test::HasFailure()) << job.Report();
    // A fault that comes after the last checkpoint costs nothing.
    if (killer.satisfied() && setup.rolls_back && !rolled_back && second_chances-- > 0) {
      killer.RaiseQuota();
    }
  }
  EXPECT_EQ(rolled_back, setup.rolls_back);
}

void ExpectSameTraining(const json& expected, const json& result) {
  for (const char* key : {"version", "records", "model_digest", "metrics"}) {
    EXPECT_EQ(result.at(key), expected.at(key)) << key;
  }
  // An evaluation whose checkpoint loses a shard moves to a later version, which has no twin.
  for (const json& evaluation : result.at("evaluations")) {
    for (const json& twin : expected.at("evaluations")) {
      if (twin.at("version") != evaluation.at("version")) continue;
      EXPECT_EQ(evaluation, twin);
    }
  }
}

}  // namespace

Arguments ChaosFlags(int shards) {
  // On a busy machine the master suspects healthy nodes, which must cost nothing but time.
  return {
      "--ps", absl::StrCat(shards),  "--max-restarts",
      "1000", "--heartbeat-timeout", absl::StrCat(absl::ToDoubleSeconds(kChaosHeartbeatTimeout))};
}

void CheckSyncTraining(Killer& killer, const ChaosSetup& setup) {
  const ScratchDir data;
  const Arguments train = TrainCommand(data) + setup.model_flags +
                          Arguments{"--batches-per-step", "4", "--eval-every", "20"};
  Program undisturbed(train + Arguments{"--ps", "1", "--workers", "1", "--json"});
  ASSERT_EQ(undisturbed.Wait(), 0) << undisturbed.errors();
  TrainUnderFire(killer, train + Arguments{"--checkpoint-every", "12"}, setup,
                 std::bind_front(ExpectSameTraining, undisturbed.json()));
}

void CheckAsyncTraining(Killer& killer, const Arguments& flags) {
  const ScratchDir data;
  const Arguments train =
      TrainCommand(data) +
      Arguments{"--mode", "async", "--eval-every", "80", "--checkpoint-every", "48"};
  TrainUnderFire(killer, train, {flags}, [](const json& result) {
    EXPECT_EQ(result.at("version"), kEpochs * kBatchesPerEpoch);
    EXPECT_EQ(result.at("records"), kEpochs * kBatchesPerEpoch * kBatchSize);
  });
}

}  // namespace tensorkeep::chaos
