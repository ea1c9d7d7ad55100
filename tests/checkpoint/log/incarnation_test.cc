#include "checkpoint/log/incarnation.h"

#include <thread>

#include "checkpoint/log/replicas.h"
#include "core/cluster.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;

Incarnation SampleIncarnation() {
  return {.id = 0xfedcba9876543210,
          .job_id = 77,
          .state = Incarnation::State::kOpen,
          .settings = {.mode = Mode::kAsync, .shard_count = 3, .seed = 5},
          .durability = Durability::kDisk,
          .origin = RestoreOptions{RestoreOptions::Kind::kNewRun, "/runs/caf\xe9", 120},
          .job = std::string("a\0\xff", 3),
          .keep = 4,
          .address = "127.0.0.1:7000"};
}

void ExpectTheSample(const CheckpointStore& store) {
  ASSERT_OK_AND_ASSIGN(const std::optional<Incarnation> read, ReadIncarnation(store));
  const auto fields = [](const Incarnation& i) {
    const RestoreOptions origin = i.origin.value_or(RestoreOptions());
    return std::tuple(i.id, i.job_id, i.state, i.settings.mode, i.settings.shard_count,
                      i.settings.seed, i.durability, origin.kind, origin.job_dir, origin.version,
                      i.job, i.keep, i.address);
  };
  EXPECT_EQ(fields(read.value_or(Incarnation())), fields(SampleIncarnation()));
}

class IncarnationTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(MakeDirectories(fs_, "/job")); }

  FaultFileSystem fs_;
  const CheckpointStore store_{"/job", fs_};
};

TEST_F(IncarnationTest, IsAbsentUntilWrittenAndThenSurvivesAPowerCut) {
  EXPECT_FALSE(ReadIncarnation(store_).value().has_value());
  ASSERT_OK(WriteIncarnation(store_, {.id = 1}));
  EXPECT_FALSE(ReadIncarnation(store_).value().value_or(SampleIncarnation()).origin.has_value());
  ASSERT_OK(WriteIncarnation(store_, SampleIncarnation()));
  fs_.DropUnsynced();
  ExpectTheSample(store_);
}

TEST_F(IncarnationTest, ACheckpointedOneKeepsItsVersion) {
  ASSERT_OK(
      WriteIncarnation(store_, {.state = Incarnation::State::kCheckpointed, .final_version = 984}));
  EXPECT_EQ(ReadIncarnation(store_).value().value_or(Incarnation()).final_version, 984);
}

TEST_F(IncarnationTest, DamageAndANewerFormatAreRefused) {
  ASSERT_OK(WriteIncarnation(store_, SampleIncarnation()));
  const std::string text = ReadFile(fs_, "/job/incarnation").value();
  const auto read_with = [&](std::string_view from, std::string_view to) {
    const std::string changed = std::string(text).replace(text.find(from), from.size(), to);
    EXPECT_OK(WriteFileAtomically(fs_, "/job/incarnation", changed));
    return ReadIncarnation(store_).status();
  };
  EXPECT_THAT(read_with("77", "78"), StatusIs(StatusCode::kDataLoss, "/job/incarnation"));
  EXPECT_THAT(read_with(text, ""), StatusIs(StatusCode::kDataLoss, "truncated"));
  EXPECT_THAT(read_with(": 2,", ": 3,"), StatusIs(StatusCode::kFailedPrecondition, "newer"));
}

TEST_F(IncarnationTest, TheGoldenFixtureOfFormatOneStillReads) {
  ExpectTheSample(CheckpointStore(TENSORKEEP_GOLDEN_DIR "/format-1-incarnation"));
}

TEST_F(IncarnationTest, TheGoldenFixtureOfFormatTwoHasAMoveAndStandbys) {
  const CheckpointStore store(TENSORKEEP_GOLDEN_DIR "/format-2-incarnation");
  ExpectTheSample(store);
  const Incarnation read = ReadIncarnation(store).value().value_or(Incarnation());
  EXPECT_THAT(read.move, testing::Optional(testing::FieldsAre(12, 300, 1)));
  EXPECT_EQ(read.given_shards, 2);
  EXPECT_EQ(ReadReplicas(store, read).value(),
            (std::vector<ReplicaRecord>{{1, 2, true}, {4, 3, false}, {7, 3, true}}));
}

TEST_F(IncarnationTest, RecordOfReplicasIsNeverGuessed) {
  Incarnation incarnation = {.id = 1, .settings = {.shard_count = 1}};
  const std::vector<ReplicaRecord> first(1);
  EXPECT_EQ(ReadReplicas(store_, incarnation).value(), first);
  incarnation.has_standbys = true;
  EXPECT_THAT(ReadReplicas(store_, incarnation), StatusIs(StatusCode::kDataLoss, "is missing"));
  const auto read_after = [&](IncarnationId id, const std::vector<ReplicaRecord>& records) {
    EXPECT_OK(WriteReplicas(store_, id, records, base::Outlasts::kMachine));
    return ReadReplicas(store_, incarnation);
  };
  EXPECT_EQ(read_after(2, {{5, 1, true}}).value(), first);
  incarnation.move.emplace();  // Its shards have used their first epoch.
  EXPECT_EQ(read_after(2, {{5, 1, true}}).value().at(0).epoch, 1);
  EXPECT_THAT(read_after(1, {{5, 2, true}}), StatusIs(StatusCode::kDataLoss, "does not describe"));
  EXPECT_THAT(read_after(1, {{}, {}}), StatusIs(StatusCode::kDataLoss, "does not describe"));
}

TEST_F(IncarnationTest, ProbingTheJobLockCreatesNothing) {
  EXPECT_FALSE(store_.IsJobLocked().value());
  EXPECT_THAT(fs_.List("/job").value(), testing::IsEmpty());
  std::unique_ptr<FileLock> lock = store_.LockJob().value();
  EXPECT_TRUE(store_.IsJobLocked().value());
  lock.reset();
  EXPECT_FALSE(store_.IsJobLocked().value());
}

TEST_F(IncarnationTest, LockingTheJobOutlastsAProbe) {
  const int64_t start = fs_.operations();
  ASSERT_OK(store_.LockJob());
  const int64_t one_attempt = fs_.operations() - start;
  auto probe = fs_.TryLock("/job/lock", FileSystem::LockMode::kShared).value();
  const int64_t refused_at = fs_.operations() + one_attempt;
  const std::jthread prober([&] {
    while (fs_.operations() < refused_at) std::this_thread::yield();
    probe.reset();
  });
  EXPECT_OK(store_.LockJob());
}

}  // namespace
}  // namespace tensorkeep::checkpoint
