#include "ps/recovery/point_in_time.h"

#include "checkpoint/log/incarnation.h"
#include "core/cluster.h"
#include "ps/recovery/loading.h"
#include "tests/ps/logged_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

const OptimizerSpec kMomentum = DefaultOptimizer(OptimizerKind::kMomentum, 0.5);

// A running sync job of two shards, with two slots a step.
class PointInTimeTest : public testing::Test {
 protected:
  PointInTimeTest() {
    EXPECT_OK(job_.Start());
    for (const TensorSpec& spec : tensors_) EXPECT_OK(job_.Declare(spec));
    EXPECT_OK(checkpoint::WriteIncarnation(job_.store, incarnation_));
    digests_.push_back(job_.Digest());
  }

  // Takes a checkpoint in the middle of each step that starts at a multiple of `period`.
  void TrainTo(Version last, Version period) {
    for (Version step = job_[0].version(); step < last; ++step) {
      ASSERT_OK(job_.Send(job_.RandomPush(StepSlot{step, 1, 2}, tensors_, random_)));
      if (step > 0 && step % period == 0) {
        ASSERT_OK(job_.Checkpoint());
      }
      ASSERT_OK(job_.Send(job_.RandomPush(StepSlot{step, 0, 2}, tensors_, random_)));
      digests_.push_back(job_.Digest());
    }
  }

  absl::StatusOr<checkpoint::Manifest> Restore(Version version,
                                               std::optional<int32_t> shards = std::nullopt,
                                               const checkpoint::ReadProgress& progress = {}) {
    TK_RETURN_IF_ERROR(checkpoint::RemoveAll(job_.fs, "/new"));
    return RestoreLoggedStep(job_.store, version, copy_.job_dir(), shards, progress);
  }

  uint64_t DigestOfCopy(Version version) {
    Shard shard(0, {.seed = job_.options.settings.seed});
    EXPECT_OK(RestoreOrigin(shard, copy_, version, checkpoint::RestoreOptions::Kind::kResume));
    const ShardDescription description =
        ps::Describe(shard.versions(), "", Detail::kDigests, {}, Later()).value();
    return description.tensors.at(0).digest + description.tensors.at(1).digest;
  }

  LoggedJob job_{Mode::kSync, 2};
  const checkpoint::CheckpointStore copy_{"/new/job", job_.fs};
  checkpoint::Incarnation incarnation_{.id = LoggedJob::kIncarnation,
                                       .job_id = 4,
                                       .state = checkpoint::Incarnation::State::kOpen,
                                       .settings = job_.options.settings,
                                       .job = "the master's bytes",
                                       .keep = 7};
  const std::vector<TensorSpec> tensors_ = {
      TensorSpec::Table("t", 3, kMomentum),
      TensorSpec::Dense("d", {2}, kMomentum, InitializerSpec::Normal(0, 1))};
  std::vector<uint64_t> digests_;  // By version.
  std::mt19937_64 random_{3};
};

TEST_F(PointInTimeTest, EachStepHasTheDigestThatTheLiveShardsHad) {
  TrainTo(7, 3);
  const std::vector<Push> half_delivered = job_.RandomPush(StepSlot{7}, tensors_, random_);
  ASSERT_OK(job_[0].pushes().Accept(half_delivered[0], Later()));
  ASSERT_EQ(LoggedSteps(job_.store).value(), (StepRange{0, 7}));
  for (Version version = 0; version <= 7; ++version) {
    const int32_t shards = 1 + static_cast<int32_t>(version % 3);
    ASSERT_OK_AND_ASSIGN(const checkpoint::Manifest manifest, Restore(version, shards));
    EXPECT_EQ(DigestOfCopy(version), digests_[version]) << "version " << version;
    EXPECT_EQ(manifest.settings.shard_count, shards);
    EXPECT_EQ(std::tie(manifest.job, manifest.keep, manifest.incarnation, manifest.job_id),
              std::make_tuple(incarnation_.job, 7, 0U, 0U));
    EXPECT_THAT(job_.fs.List(copy_.job_dir()).value(), testing::ElementsAre("checkpoints", "lock"));
  }
}

TEST_F(PointInTimeTest, AStepHasTheOptimizerStateOfACheckpointTakenThere) {
  TrainTo(4, 2);
  ASSERT_OK(job_.Checkpoint(LoggedJob::Outcome::kTemporary));
  TrainTo(5, 100);
  ASSERT_OK(Restore(4));
  EXPECT_TRUE(BlocksOf(copy_, 4) == BlocksOf(job_.store, 4));
}

TEST_F(PointInTimeTest, AResumedJobReachesBackToWhereItResumed) {
  TrainTo(2, 100);
  ASSERT_OK(job_.Checkpoint());
  job_.options.restore = incarnation_.origin = {.version = 2};
  job_.options.incarnation = ++incarnation_.id;
  job_.options.new_log = true;
  ASSERT_OK(checkpoint::WriteIncarnation(job_.store, incarnation_));
  ASSERT_OK(job_.Start());
  TrainTo(4, 100);
  EXPECT_EQ(LoggedSteps(job_.store).value(), (StepRange{2, 4}));
  ASSERT_OK(Restore(3));
  EXPECT_EQ(DigestOfCopy(3), digests_[3]);
}

TEST_F(PointInTimeTest, AStepOutOfReachNamesTheRange) {
  job_.keep = 2;
  TrainTo(7, 2);
  for (const Version version : {3, 8}) {
    EXPECT_THAT(Restore(version), StatusIs(StatusCode::kNotFound, "reaches versions 4 to 7"));
  }
}

TEST_F(PointInTimeTest, AStepThatIsTrimmedMeanwhileNamesTheNewRange) {
  job_.keep = 1;
  TrainTo(2, 100);
  const auto trim = [&](uint64_t, uint64_t) {
    return checkpoint::Exists(job_.fs, job_.store.ManifestPath(2)).value() ||
           job_.Checkpoint().ok();
  };
  EXPECT_THAT(Restore(1, 2, trim), StatusIs(StatusCode::kNotFound, "reaches versions 2 to 2"));
}

TEST_F(PointInTimeTest, AJobWithoutUsableLogsSaysWhy) {
  const auto says = [](const char* why) { return StatusIs(StatusCode::kNotFound, why); };
  ASSERT_OK(checkpoint::RemoveAll(job_.fs, "/job/shards/1"));
  EXPECT_THAT(Restore(0), says("/job/shards/1/log is missing"));
  incarnation_.durability = Durability::kNone;
  ASSERT_OK(checkpoint::WriteIncarnation(job_.store, incarnation_));
  EXPECT_THAT(Restore(0), says("--durability none"));
  incarnation_.settings.mode = Mode::kAsync;
  ASSERT_OK(checkpoint::WriteIncarnation(job_.store, incarnation_));
  EXPECT_THAT(Restore(0), says("async mode"));
}

TEST_F(PointInTimeTest, DamageCostsOnlyTheStepsAfterItAndLeavesNothing) {
  TrainTo(2, 100);
  const std::filesystem::path path = job_.place(1).SegmentPath(1);
  const size_t third_step = job_.fs.Stat(path).value().size;
  TrainTo(4, 100);
  std::string contents = checkpoint::ReadFile(job_.fs, path).value();
  contents[third_step + checkpoint::kRecordHeaderBytes] ^= 1;
  ASSERT_OK(checkpoint::WriteFileAtomically(job_.fs, path, contents));
  EXPECT_THAT(Restore(3), StatusIs(StatusCode::kDataLoss, "replayed from version 0 to 2"));
  EXPECT_FALSE(checkpoint::Exists(job_.fs, "/new").value());
  ASSERT_OK(Restore(2));
  EXPECT_EQ(DigestOfCopy(2), digests_[2]);
}

TEST_F(PointInTimeTest, AnInterruptionAtAnyPointLeavesNothing) {
  TrainTo(1, 100);
  for (int calls = 0;; ++calls) {
    int left = calls;
    const auto manifest = Restore(1, 3, [&](uint64_t, uint64_t) { return left-- > 0; });
    if (left >= 0) {
      EXPECT_OK(manifest);
      break;
    }
    ASSERT_THAT(manifest, StatusIs(StatusCode::kCancelled, "interrupted"));
    ASSERT_FALSE(checkpoint::Exists(job_.fs, "/new").value());
  }
}

}  // namespace
}  // namespace tensorkeep::ps
