#include <atomic>
#include <thread>

#include "checkpoint/store/convert.h"
#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"
#include "core/cluster.h"
#include "core/push_id.h"
#include "proto/checkpoint.pb.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/test_job.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

// On the real file system, for its locks and links.
class Store : public testing::Test {
 protected:
  void Commit(std::initializer_list<Version> versions, bool temporary = false) {
    for (const Version version : versions) {
      job_.Set("users", version, 1);
      ASSERT_OK_AND_ASSIGN(const Manifest manifest, job_.Save(version));
      ASSERT_OK(store_.Commit(manifest, temporary));
    }
  }

  const ScratchDir scratch_;
  const CheckpointStore store_{scratch_.path() / "job"};
  TestJob job_{store_, 1};
};

TEST_F(Store, AVersionExistsOnlyOnceCommitted) {
  EXPECT_THAT(store_.Pin(5), StatusIs(StatusCode::kNotFound, "no versions exist"));
  Commit({9, 10});
  ASSERT_OK(job_.Save(11));
  EXPECT_THAT(ReadBlocks(store_, 11), StatusIs(StatusCode::kNotFound, "that exist: 9, 10"));
  ASSERT_OK(store_.RemoveUncommitted());
  EXPECT_THAT(*store_.fs().List(store_.job_dir() / "checkpoints"), ElementsAre("10", "9"));
}

TEST_F(Store, ALostManifestIsReportedAndNothingIsClearedAway) {
  Commit({1, 2});
  ASSERT_OK(store_.fs().Remove(store_.ManifestPath(2)));
  EXPECT_THAT(store_.RemoveUncommitted(), StatusIs(StatusCode::kDataLoss, "2/manifest is missing"));
  EXPECT_THAT(store_.CheckForLostManifests(), StatusIs(StatusCode::kDataLoss, "good: 1"));
  EXPECT_TRUE(*Exists(store_.fs(), store_.ShardDir(2, 0)));
}

TEST_F(Store, AnotherProgramsFilesAreNeverClearedAway) {
  const auto theirs = store_.VersionDir(100) / "model.pt";
  ASSERT_OK(MakeDirectories(store_.fs(), theirs.parent_path()));
  ASSERT_OK(WriteFileAtomically(store_.fs(), theirs, "weights"));
  EXPECT_THAT(store_.RemoveUncommitted(), StatusIs(StatusCode::kFailedPrecondition, "'model.pt'"));
  EXPECT_TRUE(*Exists(store_.fs(), theirs));
}

TEST_F(Store, ACommittedVersionIsNeverOverwritten) {
  Commit({1});
  const Blocks saved = job_.blocks();
  job_.Set("users", 1, 99);
  EXPECT_THAT(job_.Save(1), StatusIs(StatusCode::kAlreadyExists, "checkpoints/1"));
  EXPECT_THAT(store_.Commit(*store_.ReadManifest(1)), StatusIs(StatusCode::kAlreadyExists, ""));
  EXPECT_EQ(*ReadBlocks(store_, 1), saved);
}

TEST_F(Store, ASecondAttemptReplacesAnUncommittedOne) {
  ASSERT_OK_AND_ASSIGN(const Manifest stale, job_.Save(1));
  Commit({1});
  EXPECT_EQ(*ReadBlocks(store_, 1), job_.blocks());
  ASSERT_OK(store_.fs().Remove(store_.ManifestPath(1)));
  EXPECT_THAT(store_.Commit(stale), StatusIs(StatusCode::kDataLoss, "shard-0"));
}

TEST_F(Store, KeepZeroKeepsAll) {
  Commit({1, 2, 3});
  EXPECT_THAT(*store_.Prune(0), IsEmpty());
  EXPECT_THAT(store_.Prune(-1), StatusIs(StatusCode::kInvalidArgument, "0 keeps them all"));
  EXPECT_THAT(*store_.Prune(2), ElementsAre(1));
  EXPECT_THAT(*GoodVersions(store_), ElementsAre(2, 3));
}

TEST_F(Store, APinnedVersionStaysUntilEveryPinGoes) {
  Commit({1, 2, 3});
  ASSERT_OK_AND_ASSIGN(CheckpointPin first, store_.Pin(1));
  ASSERT_OK_AND_ASSIGN(CheckpointPin second, store_.Pin(1));
  EXPECT_THAT(*store_.Prune(1), ElementsAre(2));
  first.reset();
  EXPECT_FALSE(*store_.Remove(1));
  second.reset();
  EXPECT_THAT(*store_.Prune(1), ElementsAre(1));
}

TEST_F(Store, APinThatRacesWithRemovalHoldsAWholeVersionOrNone) {
  for (Version version = 1; version <= 10; ++version) {
    Commit({version});
    std::atomic<bool> started = false;
    const std::jthread reader([&] {
      for (int i = 0; i < 50; ++i) {
        const absl::StatusOr<CheckpointPin> pin = store_.Pin(version);
        started = true;
        if (absl::IsNotFound(pin.status())) return;
        EXPECT_OK(store_.ReadManifest(version));
      }
    });
    while (!started || !*store_.Remove(version)) std::this_thread::yield();
  }
  EXPECT_THAT(*store_.Versions(), IsEmpty());
}

TEST_F(Store, ATaggedVersionStaysUntilUntagged) {
  Commit({1, 2});
  ASSERT_OK(Tags(store_).Tag(1, "best"));
  ASSERT_OK(Tags(store_).Tag(1, "best"));
  EXPECT_THAT(Tags(store_).Tag(2, "best"), StatusIs(StatusCode::kAlreadyExists, "version 1"));
  EXPECT_THAT(*store_.Prune(1), IsEmpty());
  EXPECT_FALSE(*store_.Remove(1));
  EXPECT_THAT(store_.Describe(1)->tags, ElementsAre("best"));
  ASSERT_OK(Tags(store_).Untag("best"));
  EXPECT_THAT(*store_.Prune(1), ElementsAre(1));
}

TEST_F(Store, ResolvesTagsAndNumbersWithoutConfusingThem) {
  Commit({1, 2});
  ASSERT_OK(Tags(store_).Tag(1, "v2.0_rc-1"));
  EXPECT_EQ(*store_.Resolve("v2.0_rc-1"), 1);
  EXPECT_EQ(*store_.Resolve("2"), 2);
  EXPECT_THAT(store_.Resolve("3"), StatusIs(StatusCode::kNotFound, "that exist: 1, 2"));
  EXPECT_THAT(store_.Resolve("best"), StatusIs(StatusCode::kNotFound, "'v2.0_rc-1' (version 1)"));
  EXPECT_THAT(store_.Resolve("-1"), StatusIs(StatusCode::kInvalidArgument, "neither"));
  EXPECT_THAT(Tags(store_).Tag(3, "best"), StatusIs(StatusCode::kNotFound, "that exist"));
  for (const std::string& tag : std::vector<std::string>{"", "2", "a/b", std::string(65, 'a')}) {
    EXPECT_THAT(Tags(store_).Tag(2, tag), StatusIs(StatusCode::kInvalidArgument, "is not a tag"));
  }
}

TEST_F(Store, TemporaryVersionsNeitherCountNorGetPruned) {
  Commit({1}, /*temporary=*/true);
  Commit({2, 3});
  Commit({4, 5, 6}, /*temporary=*/true);
  EXPECT_THAT(*store_.Prune(1), ElementsAre(2));
  ASSERT_OK(store_.MakePermanent(4));
  ASSERT_OK(Tags(store_).Tag(5, "best"));
  ASSERT_OK(store_.RemoveTemporaries());
  EXPECT_THAT(*GoodVersions(store_), ElementsAre(3, 4, 5));
}

TEST_F(Store, ASecondMasterIsRefused) {
  ASSERT_OK_AND_ASSIGN(auto lock, store_.LockJob());
  EXPECT_THAT(store_.LockJob(), StatusIs(StatusCode::kFailedPrecondition, "in use"));
  lock.reset();
  EXPECT_OK(store_.LockJob());
}

TEST_F(Store, ACachedReaderKnowsWhenItsVersionWasReplaced) {
  Commit({1});
  ASSERT_OK_AND_ASSIGN(const auto reader, CheckpointReader::Open(store_, 1));
  EXPECT_OK(reader->Pin());
  EXPECT_TRUE(*store_.Remove(1));
  EXPECT_THAT(reader->Pin(), StatusIs(StatusCode::kNotFound, "no checkpoint"));
  Commit({1});
  EXPECT_THAT(reader->Pin(), StatusIs(StatusCode::kNotFound, "replaced"));
}

TEST(Durability, TagsAndTheTemporaryFlagSurviveAPowerCut) {
  FaultFileSystem fs;
  const CheckpointStore store("/deep/job", fs);
  for (const Version version : {1, 2}) {
    ASSERT_OK(store.Commit(*TestJob(store, 1).Save(version), /*temporary=*/true));
  }
  ASSERT_OK(Tags(store).Tag(2, "best"));
  fs.DropUnsynced();
  EXPECT_TRUE(store.Describe(1)->temporary);
  EXPECT_FALSE(store.Describe(2)->temporary);
  EXPECT_EQ(*store.Resolve("best"), 2);
}

TEST(Durability, ACommitThatFailsLeavesNoVersionAndNoTagForTheNext) {
  FaultFileSystem fs;
  const CheckpointStore store("/job", fs);
  const Manifest manifest = TestJob(store, 1).Save(1).value();
  const std::vector<std::string> tags = {"best"};
  for (int64_t operations = 0; operations == 0 || fs.failed(); ++operations) {
    fs.FailAfter(operations, FaultFileSystem::Fault::kOneError);
    const bool done = store.Commit(manifest, /*temporary=*/false, tags).ok();
    fs.Heal();
    ASSERT_EQ(store.Resolve("best").ok(), done) << operations;
    if (!done) {
      ASSERT_OK(store.Commit(manifest));
      EXPECT_THAT(store.Describe(1)->tags, IsEmpty());
    }
    ASSERT_OK(RemoveAll(fs, store.CommittedPath(1)));
    ASSERT_OK(fs.Remove(store.ManifestPath(1)));
  }
}

class Assembling : public testing::Test {
 protected:
  Assembling() {
    const TensorSpec users = TensorSpec::Table("users", 4, DefaultOptimizer(OptimizerKind::kAdam),
                                               InitializerSpec::Normal(0.1F, 1e-7F));
    for (const int32_t shard : {1, 0}) {
      reports_.push_back({.shard = shard,
                          .version = 12,
                          .files = {{{"1.sst", 9}, {"CURRENT", 3, ~uint64_t{0}}}, false, 5, 6},
                          .tensors = {{users, 11, 8, 100 + shard}},
                          .streams = {{{LeasedStream(1), {3, {"users"}}}}, {{0, 4}, {6, 6}}}});
    }
  }

  absl::StatusOr<Manifest> Assemble() const {
    return AssembleManifest({Mode::kAsync, 2, ~uint64_t{0}, true}, reports_,
                            absl::FromUnixMicros(1'700'000'000'123'456));
  }

  std::vector<ShardReport> reports_;
};

TEST_F(Assembling, EveryFieldSurvivesTheWireAndTheFile) {
  ASSERT_OK_AND_ASSIGN(Manifest original, Assemble());
  for (ShardReport& report : reports_) report = FromProto(ToProto(report)).value();
  ASSERT_OK_AND_ASSIGN(Manifest sent, Assemble());
  sent.job = std::string("\0\xff\"checksum\"", 12);
  ASSERT_OK_AND_ASSIGN(const Manifest read, DecodeManifest(EncodeManifest(sent).value()));
  EXPECT_EQ(read.version, 12);
  EXPECT_EQ(read.settings.seed, ~uint64_t{0});
  EXPECT_EQ(read.created, original.created);
  EXPECT_EQ(read.tensors, original.tensors);
  EXPECT_THAT(read.tensors[0].blocks_per_shard, ElementsAre(100, 101));
  EXPECT_EQ(read.shards, original.shards);
  EXPECT_EQ(read.streams.closed, original.streams.closed);
  EXPECT_EQ(read.streams.open.at(LeasedStream(1)).sequence, 3);
  EXPECT_THAT(read.streams.open.at(LeasedStream(1)).stepped, ElementsAre("users"));
  EXPECT_EQ(read.job, sent.job);
}

TEST_F(Assembling, LeavesOutAHalfDeclaredTensorAndKeepsAHalfOpenedStream) {
  reports_[0].tensors.push_back({TensorSpec::Table("new", 1, {})});
  reports_[0].streams.open[9] = {};
  ASSERT_OK_AND_ASSIGN(const Manifest manifest, Assemble());
  EXPECT_THAT(manifest.FindTensor("new"), StatusIs(StatusCode::kNotFound, "it has 'users'"));
  EXPECT_TRUE(manifest.streams.open.contains(9));
}

TEST_F(Assembling, RefusesShardsThatDisagree) {
  const auto expect_refused = [&](const std::string& text, const auto& change) {
    for (ShardReport& report : reports_) {
      const ShardReport original = report;
      change(report);
      EXPECT_THAT(Assemble(), StatusIs(StatusCode::kAborted, text));
      report = original;
    }
  };
  expect_refused("version", [](ShardReport& r) { ++r.version; });
  expect_refused("step count", [](ShardReport& r) { ++r.tensors[0].step_count; });
  expect_refused("spec", [](ShardReport& r) { r.tensors[0].spec.shape = {5}; });
  expect_refused("mark", [](ShardReport& r) { r.streams.open.clear(); });
  expect_refused("closed", [](ShardReport& r) { r.streams.closed[8] = 8; });
}

TEST_F(Assembling, RefusesAMissingShardOrSliceAndAFileOutsideItsFolder) {
  for (ShardReport& report : reports_) report.tensors = {{TensorSpec::Dense("bias", {3}, {})}};
  EXPECT_THAT(Assemble(), StatusIs(StatusCode::kInvalidArgument, "0 of the 1 slices"));
  reports_[0].tensors[0].blocks = 1;
  reports_[0].files.files[0].name = "../1.sst";
  EXPECT_THAT(Assemble(), StatusIs(StatusCode::kInvalidArgument, "not a file's name"));
  reports_[0].shard = 0;
  EXPECT_THAT(Assemble(), StatusIs(StatusCode::kInvalidArgument, "one report from each"));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
