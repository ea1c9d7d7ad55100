#include <atomic>
#include <fstream>
#include <numeric>
#include <random>
#include <thread>

#include "serving/follower.h"
#include "serving/model_server.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::serving {
namespace {

using absl::StatusCode;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

std::vector<int64_t> IdRange(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// A job of two shards, and a server that follows it whenever the test says so.
class ServingTest : public testing::Test {
 protected:
  void Add(const Tensor& table, const std::vector<int64_t>& ids, float amount = 1) {
    const std::vector<float> gradients(ids.size() * table.spec().elements(), -amount);
    ASSERT_OK(trainer_->Push(Update().Gradient(table, ids, gradients)));
  }

  MoveReport SaveAndFollow() {
    const Version version = trainer_->Checkpoint().value();
    const MoveReport report = follower_.Poll(absl::Now()).at(0).value();
    EXPECT_EQ(report.version, version);
    return report;
  }

  std::unique_ptr<Client> Reader(absl::Duration timeout = absl::Minutes(2)) const {
    return Client::Connect(server_->address(), {.timeout = timeout}).value();
  }

  void ExpectServesTheJobsModel() {
    EXPECT_EQ(Reader()->ModelDigest().value(), trainer_->ModelDigest().value());
  }

  const TensorSpec spec_ = TensorSpec::Table("t", 4, {.learning_rate = 1});
  const ScratchDir dir_;
  const checkpoint::CheckpointStore store_{dir_.path()};
  TestCluster cluster_{Mode::kAsync, 2, 1, {.job_dir = dir_.path(), .checkpoints = {.keep = 3}}};
  const std::unique_ptr<Client> trainer_ = cluster_.Connect();
  const Tensor table_ = trainer_->Declare(spec_).value();
  ServedModel model_{store_, /*follows=*/true};
  Follower follower_{model_};
  const std::unique_ptr<ModelServer> server_ = ModelServer::Start(model_, {}).value();
};

TEST_F(ServingTest, AMoveReadsOnlyWhatChanged) {
  Add(table_, IdRange(0, 5000));
  EXPECT_EQ(SaveAndFollow().blocks_read, 5000);
  EXPECT_THAT(follower_.Poll(absl::Now()), IsEmpty());

  Add(table_, IdRange(4990, 30));
  ASSERT_OK(trainer_->Checkpoint());  // The server never sees this one.
  const std::vector<int64_t> gone = IdRange(0, 7);
  ASSERT_OK(trainer_->Push(Update().Delete(table_, gone)));
  const MoveReport report = SaveAndFollow();
  EXPECT_EQ(report.blocks_read, 37);
  EXPECT_EQ(report.blocks_changed, 30);
  EXPECT_EQ(report.rows_removed, 7);
  ExpectServesTheJobsModel();
}

// Long enough for merged increments and for full saves.
TEST_F(ServingTest, EqualsTheJobThroughEvictionsDropsAndDenseUpdates) {
  TensorSpec bounded = TensorSpec::Table("bounded", 3, DefaultOptimizer(OptimizerKind::kAdam),
                                         InitializerSpec::Normal(0, 1));
  bounded.storage = Precision::kBfloat16;
  bounded.retention = {.admit_after = 2, .evict_after = 9};
  Tensor small = trainer_->Declare(bounded).value();
  const Tensor dense =
      trainer_->Declare(TensorSpec::Dense("dense", {5}, {.learning_rate = 1})).value();
  Add(table_, IdRange(0, 4000));
  std::mt19937_64 random(3);
  for (int round = 0; round < 30; ++round) {
    SCOPED_TRACE(round);
    if (round == 24) {
      ASSERT_OK(trainer_->Drop("bounded"));
      bounded.shape = {2};
      small = trainer_->Declare(bounded).value();
    }
    const std::vector<int64_t> gone = IdRange(static_cast<int64_t>(random() % 4000), 5);
    const std::vector<float> gradient(5, static_cast<float>(random() % 2));
    ASSERT_OK(trainer_->Push(Update().Delete(table_, gone).Gradient(dense, gradient)));
    Add(small, IdRange(static_cast<int64_t>(random() % 30), 10));
    if (round % 4 == 2) {
      ASSERT_OK(trainer_->Checkpoint());
      continue;
    }
    SaveAndFollow();
    ExpectServesTheJobsModel();
  }
}

TEST_F(ServingTest, NoPullMixesTwoVersions) {
  const std::vector<int64_t> ids = IdRange(0, 3000);
  Add(table_, ids);
  SaveAndFollow();
  std::atomic<Version> seen = 0;
  std::jthread reading([&](const std::stop_token& stop) {
    const std::unique_ptr<Client> reader = Reader();
    const Tensor table = reader->Declare(spec_).value();
    std::vector<float> rows(ids.size() * 4);
    while (!stop.stop_requested()) {
      const Version version = reader->Pull(Reads().Rows(table, ids, rows)).value();
      EXPECT_EQ(std::ranges::count(rows, static_cast<float>(version)), std::ssize(rows));
      seen = version;
      seen.notify_all();
    }
  });
  for (Version version = 1; version < 10; ++version) {
    while (seen != version) seen.wait(version - 1);
    Add(table_, ids);
    SaveAndFollow();
  }
}

TEST_F(ServingTest, AModelStreamEndsOnTheVersionThatItBeganOn) {
  const Tensor wide =
      trainer_->Declare(TensorSpec::Table("wide", 4096, {.learning_rate = 1})).value();
  const std::vector<int64_t> ids = IdRange(0, 2048);  // More than the transport buffers.
  Add(wide, ids);
  SaveAndFollow();
  size_t rows = 0;
  bool moved = false;
  ASSERT_OK(Reader()->GetModel(ReadAt::Latest(), [&](const ModelChunk& chunk) {
    for (int moves = std::exchange(moved, true) ? 0 : 4; moves > 0; --moves) {
      Add(wide, IdRange(0, 100));
      SaveAndFollow();
    }
    EXPECT_EQ(chunk.version, 1);
    EXPECT_EQ(std::count(chunk.values.begin(), chunk.values.end(), 1.0F), std::ssize(chunk.values));
    rows += chunk.ids.size();
    return absl::OkStatus();
  }));
  EXPECT_EQ(rows, ids.size());
}

TEST_F(ServingTest, ReadsSayWhatTheyAre) {
  const std::vector<int64_t> ids = {1};
  for (int i = 0; i < 3; ++i) {
    Add(table_, ids);
    SaveAndFollow();
  }
  const std::unique_ptr<Client> reader = Reader();
  const Tensor table = reader->Declare(spec_).value();
  std::vector<float> row(4);
  EXPECT_EQ(reader->Pull(Reads().Rows(table, ids, row), ReadAt::Fixed(1)).value(), 1);
  EXPECT_THAT(row, Each(1));
  EXPECT_THAT(reader->CountRows(table, ReadAt::Fixed(9)), StatusIs(StatusCode::kNotFound, "3"));
  EXPECT_THAT(model_.Choose(ReadAt::Minimum(4), absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "at version 3"));
  auto waiting = reader->PullAsync(Reads().Rows(table, ids, row), ReadAt::Minimum(4));
  Add(table_, ids);
  SaveAndFollow();
  EXPECT_EQ(waiting.get().value(), 4);
}

TEST_F(ServingTest, RefusesEveryChange) {
  Add(table_, {1});
  SaveAndFollow();
  const std::unique_ptr<Client> reader = Reader();
  const auto read_only = StatusIs(StatusCode::kFailedPrecondition, "only reads checkpoints");
  EXPECT_THAT(reader->Declare(TensorSpec::Table("new", 1, {})), read_only);
  EXPECT_THAT(reader->Drop("t"), read_only);
  EXPECT_THAT(reader->Checkpoint(), read_only);
  EXPECT_THAT(reader->Push(Update()), read_only);
}

TEST_F(ServingTest, ADamagedCheckpointIsPassedOver) {
  Add(table_, IdRange(0, 1000));
  SaveAndFollow();
  const std::string digest = trainer_->ModelDigest().value();
  Add(table_, IdRange(0, 50));
  ASSERT_OK(trainer_->Checkpoint());
  std::ofstream(store_.ManifestPath(2), std::ios::app) << "damage";
  EXPECT_THAT(follower_.Poll(absl::Now()),
              ElementsAre(StatusIs(StatusCode::kDataLoss, "version 2")));
  EXPECT_EQ(Reader()->ModelDigest().value(), digest);
  Add(table_, IdRange(900, 200));
  SaveAndFollow();
  ExpectServesTheJobsModel();
}

TEST_F(ServingTest, FollowsAJobThatHasGoneBack) {
  Add(table_, IdRange(0, 1000));
  ASSERT_OK(trainer_->Checkpoint());
  const std::string digest = trainer_->ModelDigest().value();
  Add(table_, IdRange(990, 20));
  SaveAndFollow();
  std::filesystem::remove_all(store_.ManifestPath(2).parent_path());
  EXPECT_EQ(follower_.Poll(absl::Now()).at(0).value().version, 1);
  EXPECT_EQ(Reader()->ModelDigest().value(), digest);
}

TEST_F(ServingTest, AHandleReadsNoOtherTableOfItsName) {
  Add(table_, {1});
  SaveAndFollow();
  const std::unique_ptr<Client> reader = Reader();
  const Tensor first = reader->Declare(spec_).value();
  ASSERT_OK(trainer_->Drop("t"));
  Add(trainer_->Declare(spec_).value(), {2});
  SaveAndFollow();
  const Tensor second = reader->Declare(spec_).value();
  const std::vector<int64_t> ids = {1};
  std::vector<float> row(4);
  const auto other = StatusIs(StatusCode::kFailedPrecondition, "another tensor");
  EXPECT_THAT(reader->Pull(Reads().Rows(first, ids, row)), other);
  EXPECT_THAT(reader->Pull(Reads().Rows(second, ids, row), ReadAt::Fixed(1)), other);
  EXPECT_OK(reader->Pull(Reads().Rows(first, ids, row), ReadAt::Fixed(1)));
  EXPECT_THAT(row, Each(1));
}

}  // namespace
}  // namespace tensorkeep::serving
