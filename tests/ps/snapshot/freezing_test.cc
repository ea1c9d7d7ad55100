#include <absl/time/clock.h>

#include <future>
#include <map>
#include <numeric>
#include <random>

#include "ps/recovery/loading.h"
#include "ps/shard.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/support/stalling_file_system.h"
#include "tests/support/later.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

constexpr ClusterSettings kSettings = {.mode = Mode::kSync};
constexpr int64_t kSlices = 3;

// A shard with momentum in a table and a dense tensor, under random pushes.
class Trainee {
 public:
  explicit Trainee(const checkpoint::CheckpointStore& store)
      : shard(0, kSettings, store), store_(store) {}

  void Declare() {
    const OptimizerSpec momentum = DefaultOptimizer(OptimizerKind::kMomentum, 1);
    ASSERT_OK(shard.tensors().Declare(TensorSpec::Table("t", 64, momentum), 0));
    ASSERT_OK(
        shard.tensors().Declare(TensorSpec::Dense("d", {kSlices, kMaxSliceElements}, momentum), 0));
  }

  void Push(std::mt19937_64& random, size_t most_ids = 60) {
    std::vector<Operation> operations;
    const auto add = [&](OperationKind kind, const char* tensor, size_t count, size_t range,
                         size_t width) {
      std::vector<int64_t> ids(count);
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % range);
      operations.push_back({kind, tensor, base::Bytes::Own(ids),
                            base::Bytes::Own(std::vector<float>(count * width, random() % 9))});
    };
    for (int i = 0; i < 4; ++i) {
      const auto kind = static_cast<OperationKind>(random() % 3);
      add(kind, "t", random() % most_ids, 3000, kind == OperationKind::kDelete ? 0 : 64);
    }
    if (random() % 8 == 0) add(OperationKind::kGradient, "d", 1, kSlices, kMaxSliceElements);
    ASSERT_OK(
        shard.pushes().Accept({StepSlot{Describe().version}, std::nullopt, operations}, Later()));
  }

  ShardDescription Describe(ReadAt at = {}) {
    return ps::Describe(shard.versions(), "", Detail::kDigests, at, Later()).value();
  }
  uint64_t Digest(ReadAt at = {}) {
    const ShardDescription description = Describe(at);
    return description.tensors.at(0).digest + description.tensors.at(1).digest;
  }

  void Freeze() {
    ++round_;
    ASSERT_OK(shard.rounds().Freeze(round_, shard.rounds().Begin(round_).value()));
  }
  void GiveUp() { shard.rounds().End(round_); }

  absl::StatusOr<checkpoint::Manifest> SaveAndCommit() {
    const absl::StatusOr<checkpoint::Manifest> manifest =
        [&]() -> absl::StatusOr<checkpoint::Manifest> {
      TK_ASSIGN_OR_RETURN(const checkpoint::ShardReport report, shard.rounds().Save(round_));
      TK_ASSIGN_OR_RETURN(checkpoint::Manifest saved,
                          checkpoint::AssembleManifest(kSettings, {&report, 1}, absl::Now()));
      TK_RETURN_IF_ERROR(store_.Commit(saved));
      return saved;
    }();
    GiveUp();
    return manifest;
  }

  Shard shard;

 private:
  checkpoint::CheckpointStore store_;
  uint64_t round_ = 0;
};

class FreezingTest : public testing::Test {
 protected:
  FreezingTest() {
    live_.Declare();
    for (int i = 0; i < 5; ++i) live_.Push(random_, 2000);
  }

  checkpoint::FaultFileSystem fs_;
  checkpoint::CheckpointStore store_{"/job", fs_};
  Trainee live_{store_};
  std::mt19937_64 random_{20};
};

TEST_F(FreezingTest, IncrementsUnderWritesRestoreWeightsAndStateBitForBit) {
  int increments = 0;
  for (int round = 0; round < 25; ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round);
    live_.Push(random_);
    if (round % 3 == 1) {  // A round that is dropped must lose no change.
      live_.Freeze();
      live_.Push(random_);
      live_.GiveUp();
    }
    const uint64_t frozen = live_.Digest();
    live_.Freeze();

    // Weights after these pushes depend on the optimizer's state before them.
    std::mt19937_64 replay = random_;
    for (int i = 0; i < 2; ++i) live_.Push(random_);
    auto saving = std::async(std::launch::async, [&] { return live_.SaveAndCommit(); });
    for (int i = 0; i < 3; ++i) live_.Push(random_);
    ASSERT_OK_AND_ASSIGN(const checkpoint::Manifest manifest, saving.get());
    increments += manifest.full() ? 0 : 1;

    ASSERT_EQ(live_.Digest(ReadAt::Fixed(manifest.version)), frozen);
    Trainee restored(store_);
    ASSERT_OK(RestoreOrigin(restored.shard, store_, manifest.version,
                            checkpoint::RestoreOptions::Kind::kResume));
    ASSERT_EQ(restored.Digest(), frozen);
    for (int i = 0; i < 5; ++i) restored.Push(replay);
    ASSERT_EQ(restored.Digest(), live_.Digest());
  }
  EXPECT_GE(increments, 10);
}

TEST_F(FreezingTest, AFullDiskFailsTheSaveButNotTrainingOrTheNextSave) {
  live_.Freeze();
  ASSERT_OK_AND_ASSIGN(const checkpoint::Manifest first, live_.SaveAndCommit());
  const uint64_t first_digest = live_.Digest();
  live_.Push(random_);
  live_.Freeze();
  fs_.FailAfter(2, checkpoint::FaultFileSystem::Fault::kFullDisk);
  EXPECT_THAT(live_.SaveAndCommit(), StatusIs(StatusCode::kResourceExhausted, "/job/"));
  live_.Push(random_);
  fs_.Heal();

  const uint64_t digest = live_.Digest();
  live_.Freeze();
  ASSERT_OK_AND_ASSIGN(const checkpoint::Manifest second, live_.SaveAndCommit());
  live_.Push(random_);
  EXPECT_EQ(live_.Digest(ReadAt::Fixed(first.version)), first_digest);
  EXPECT_EQ(live_.Digest(ReadAt::Fixed(second.version)), digest);
}

TEST(HandOver, AShardThatIsStoppingNeverServesAgain) {
  const ScratchDir dir;
  Trainee trainee(checkpoint::CheckpointStore(dir.path(), base::LocalFileSystem()));
  Rounds& rounds = trainee.shard.rounds();
  ASSERT_OK(rounds.HandOver(1, rounds.Begin(1).value()));
  trainee.shard.Stop();
  rounds.End(1);
  EXPECT_THAT(ps::Describe(trainee.shard.versions(), "", Detail::kDigests, {}, Later()),
              StatusIs(StatusCode::kUnavailable, ""));
}

TEST_F(FreezingTest, AFenceThatIsLeftStandingEndsByItself) {
  ASSERT_OK_AND_ASSIGN(const Cut cut, live_.shard.rounds().Begin(7));
  live_.Push(random_);
  EXPECT_THAT(live_.shard.rounds().Freeze(7, cut), StatusIs(StatusCode::kAborted, "over"));
  EXPECT_THAT(live_.shard.rounds().Save(7), StatusIs(StatusCode::kAborted, "over"));
}

TEST_F(FreezingTest, AFreezeThatNoSaveFollowsEndsAndHoldsNoPushUp) {
  live_.shard.memory().Impose(100 << 20, [] { return 0; });  // A save's copies may take 10 MiB.
  live_.Freeze();
  live_.shard.rounds().ExpireFreeze(absl::Now());
  std::vector<int64_t> ids(30'000);
  std::iota(ids.begin(), ids.end(), 0);
  const Push large = {StepSlot{live_.shard.version()},
                      std::nullopt,
                      {{OperationKind::kGradient, "t", base::Bytes::Own(ids),
                        base::Bytes::Own(std::vector<float>(ids.size() * 64))}}};
  auto pushed =
      std::async(std::launch::async, [&] { return live_.shard.pushes().Accept(large, Later()); });
  live_.shard.rounds().ExpireFreeze(absl::Now() + Rounds::kFreezeLifetime);
  ASSERT_OK(pushed.get());
  EXPECT_THAT(live_.SaveAndCommit(), StatusIs(StatusCode::kAborted, "over"));

  const uint64_t digest = live_.Digest();
  live_.Freeze();
  ASSERT_OK_AND_ASSIGN(const checkpoint::Manifest manifest, live_.SaveAndCommit());
  live_.Push(random_);
  EXPECT_EQ(live_.Digest(ReadAt::Fixed(manifest.version)), digest);
}

TEST(Freezing, WaitsForNoCheckpointThatIsBeingOpened) {
  const ScratchDir dir;
  checkpoint::StallingFileSystem fs;
  Trainee live(checkpoint::CheckpointStore(dir.path(), fs));
  std::mt19937_64 random(1);
  live.Declare();
  live.Freeze();
  ASSERT_OK(live.SaveAndCommit());
  for (int i = 0; i < 2; ++i) live.Push(random);

  fs.StallOpening("manifest");
  auto read = std::async(std::launch::async, [&] { return live.Digest(ReadAt::Fixed(0)); });
  fs.AwaitStall();
  live.Freeze();
  live.Push(random);
  fs.Resume();
  read.get();
  EXPECT_OK(live.SaveAndCommit());
}

TEST(FreezeBudget, HoldsAnUpdateBackUntilTheSaveHasMadeRoom) {
  FreezeBudget budget;
  budget.Impose(/*bound=*/100, /*dense_bytes=*/500);
  budget.AwaitRoom(100, 0);
  budget.Copied(90);
  std::atomic<int> releases = 0;
  auto update = std::async(std::launch::async, [&] {
    budget.AwaitRoom(30, 500);
    return releases.load();
  });
  for (const auto& [copied, dense] : {std::pair(10, 400), std::pair(0, 100), std::pair(10, 0)}) {
    ++releases;
    budget.Released(copied, dense);
  }
  EXPECT_EQ(update.get(), 3);
}

}  // namespace
}  // namespace tensorkeep::ps
