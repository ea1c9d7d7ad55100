#include "master/runtime/checkpointer.h"

#include <fstream>
#include <future>
#include <numeric>

#include "base/mutex.h"
#include "checkpoint/file_system.h"
#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"
#include "checkpoint/tools/digest.h"
#include "tests/checkpoint/support/shared_storage.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::checkpoint {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

// Fails one kind of call on the paths that end in a given way.
class Refusing final : public ProxyFileSystem {
 public:
  Refusing(Call call, std::string ending)
      : ProxyFileSystem(LocalFileSystem()), call_(call), ending_(std::move(ending)) {}

 private:
  absl::Status Intercept(Call call, const Path& path) override {
    if (call != call_ || !path.native().ends_with(ending_)) return absl::OkStatus();
    return absl::ResourceExhaustedError(path.string() + ": No space left on device");
  }

  const Call call_;
  const std::string ending_;
};

// Real shards, at version 1.
class Checkpointing : public testing::Test {
 protected:
  static constexpr int64_t kWidth = 64;

  void Start(int64_t rows = 400, const master::CheckpointerOptions& options = {.keep = 2}) {
    cluster_.emplace(Mode::kAsync, 1, 1,
                     TestCluster::Storage{.job_dir = store_.job_dir(), .checkpoints = options});
    client_ = cluster_->Connect();
    table_ =
        *client_->Declare(TensorSpec::Table("t", kWidth, DefaultOptimizer(OptimizerKind::kSgd)));
    Push(rows);
  }

  void Push(int64_t rows = 1) {
    std::vector<int64_t> ids(rows);
    std::iota(ids.begin(), ids.end(), 0);
    const std::vector<float> gradient(rows * kWidth, 1);
    ASSERT_OK(client_->Push(Update().Gradient(*table_, ids, gradient)));
  }

  // A master that has its own way to the job directory.
  master::Checkpointer MasterOn(FileSystem& fs, master::CheckpointerOptions options = {.keep = 2}) {
    return {cluster_->service(), CheckpointStore(store_.job_dir(), fs), std::move(options)};
  }

  // In the middle of the version's largest file, where no quick check looks.
  void FlipBit(Version version) {
    const std::vector<SavedFile> files = store_.ReadManifest(version)->shards[0].files;
    const SavedFile& largest = *std::ranges::max_element(files, {}, &SavedFile::size);
    std::fstream file(store_.ShardDir(version, 0) / largest.name);
    const auto middle = static_cast<std::streamoff>(largest.size / 2);
    const int byte = file.seekg(middle).get();
    ASSERT_TRUE(file.seekp(middle).put(static_cast<char>(byte ^ 1)).flush());
  }

  void ExpectToHoldTheModel(Version version) {
    ASSERT_OK_AND_ASSIGN(const std::string digest, VerifyCheckpoint(store_, version));
    EXPECT_EQ(digest, client_->ModelDigest().value());
  }

  // More than one save reads back.
  static constexpr int64_t kManyRows = 50'000;

  const ScratchDir dir_;
  const CheckpointStore store_{dir_.path() / "job"};
  std::unique_ptr<CheckpointMirror> mirror_;
  std::optional<TestCluster> cluster_;
  std::unique_ptr<Client> client_;
  std::optional<Tensor> table_;
};

TEST_F(Checkpointing, AFlippedBitIsHealedByAFullSave) {
  Start();
  ASSERT_OK(client_->Checkpoint());
  FlipBit(1);
  Push();
  ASSERT_OK(client_->Checkpoint());
  ExpectToHoldTheModel(2);
}

TEST_F(Checkpointing, ALargeFileIsReadBackWithinAFewSaves) {
  Start(kManyRows);
  for (Version version = 1; version <= 6; ++version) {
    ASSERT_EQ(client_->Checkpoint().value(), version);
    if (version == 3) FlipBit(version);
    if (version < 6) Push();
  }
  ExpectToHoldTheModel(6);
}

TEST_F(Checkpointing, AJobNeverEndsOnADamagedCheckpoint) {
  Start(kManyRows);
  for (int save = 0; save < 2; ++save) {
    ASSERT_OK(client_->Checkpoint());
    Push();
  }
  FlipBit(2);
  const std::string digest = client_->ModelDigest().value();
  client_.reset();
  ASSERT_OK(cluster_->checkpointer().Take({.last = true}));
  EXPECT_EQ(VerifyCheckpoint(store_, 3).value_or("damaged"), digest);
}

TEST_F(Checkpointing, DamageThatAToolFindsIsHealedByTheNextSave) {
  const auto running = store_.LockJob().value();
  Start(kManyRows);
  for (int save = 0; save < 2; ++save) {
    ASSERT_OK(client_->Checkpoint());
    Push();
  }
  FlipBit(2);
  EXPECT_THAT(VerifyFiles(store_, 2), StatusIs(StatusCode::kDataLoss, ".sst"));
  ASSERT_OK(client_->Checkpoint());
  ExpectToHoldTheModel(3);
}

TEST_F(Checkpointing, ADamagedCheckpointOfThePresentVersionIsSavedAgainWithItsTags) {
  mirror_ = CheckpointMirror::Open(dir_.path() / "mirror").value();
  Start(400, {.mirror = mirror_.get()});
  ASSERT_OK(client_->Checkpoint("best"));
  FlipBit(1);
  ASSERT_OK(client_->Checkpoint());
  ExpectToHoldTheModel(1);
  const CheckpointStore mirrored = OpenCheckpoints(dir_.path() / "mirror");
  EXPECT_EQ(store_.Resolve("best").value(), 1);
  EXPECT_EQ(mirrored.Resolve("best").value(), 1);
  EXPECT_EQ(mirrored.ReadManifest(1)->created, store_.ReadManifest(1)->created);
}

TEST_F(Checkpointing, ATagThatIsTakenChangesNothing) {
  Start();
  ASSERT_OK(client_->Checkpoint("best"));
  EXPECT_OK(client_->Checkpoint("best"));
  // A tool may tag while the job runs.
  ASSERT_OK(Tags(store_).Tag(1, "shipped"));
  Push();
  for (const char* tag : {"best", "shipped"}) {
    EXPECT_THAT(client_->Checkpoint(tag), StatusIs(StatusCode::kAlreadyExists, "version 1"));
  }
  EXPECT_THAT(store_.Folders().value(), ElementsAre(1));
  ASSERT_OK(Tags(store_).Untag("best"));
  EXPECT_OK(client_->Checkpoint("best"));
  ExpectToHoldTheModel(2);
}

TEST_F(Checkpointing, AMovedTagKeepsOnlyTheBestInTheMirrorToo) {
  mirror_ = CheckpointMirror::Open(dir_.path() / "mirror").value();
  Start(400, {.keep = 1, .mirror = mirror_.get()});
  for (const char* tag : {"best", "", "best", ""}) {
    ASSERT_OK(cluster_->checkpointer().Take({.tag = tag, .move_tag = true}));
    Push();
  }
  for (const CheckpointStore& store : {store_, OpenCheckpoints(dir_.path() / "mirror")}) {
    EXPECT_THAT(store.Versions().value(), ElementsAre(3, 4));
    EXPECT_EQ(store.Resolve("best").value(), 3);
  }
}

TEST_F(Checkpointing, AMirrorThatFailsIsAWarningBecauseTheCheckpointStands) {
  Refusing fs(Refusing::Call::kCreate, "manifest");
  const auto mirror = CheckpointMirror::Open(dir_.path() / "mirror", fs).value();
  std::promise<absl::Status> warning;
  const auto warn = [&](const absl::Status& error) { warning.set_value(error); };
  Start(400, {.mirror = mirror.get(), .on_warning = warn});
  ASSERT_OK(client_->Checkpoint());
  EXPECT_THAT(warning.get_future().get(), StatusIs(StatusCode::kResourceExhausted, "not copied"));
}

TEST_F(Checkpointing, AMasterOnNfsFindsWhatTheShardsHaveJustMade) {
  Start();
  NfsClient nfs(LocalFileSystem());
  EXPECT_THAT(MasterOn(nfs).Take(), StatusIs(StatusCode::kDataLoss, "is missing"));
  const auto fs = base::RevalidatingFileSystem(nfs);
  master::Checkpointer master = MasterOn(*fs);
  for (Version version = 1; version <= 3; ++version) {
    ASSERT_OK(master.Take());
    ExpectToHoldTheModel(version);
    Push();
  }
}

TEST_F(Checkpointing, ATagThatCannotBeWrittenLeavesNoCheckpoint) {
  Start();
  Refusing fs(Refusing::Call::kCreate, "tag-best");
  EXPECT_THAT(MasterOn(fs).Take({.tag = "best"}), StatusIs(StatusCode::kResourceExhausted, "best"));
  EXPECT_THAT(store_.Folders().value(), IsEmpty());
}

TEST_F(Checkpointing, ACheckpointThatCannotBeReplacedStays) {
  cluster_.emplace(Mode::kAsync, 1, 1, TestCluster::Storage{.job_dir = store_.job_dir()});
  client_ = cluster_->Connect();
  ASSERT_EQ(client_->Checkpoint().value(), 0);
  ASSERT_OK(client_->Declare(TensorSpec::Table("t", 1, DefaultOptimizer(OptimizerKind::kSgd))));
  Refusing fs(Refusing::Call::kCreate, "manifest.tmp");
  EXPECT_THAT(MasterOn(fs).Take(), StatusIs(StatusCode::kResourceExhausted, "manifest"));
  EXPECT_THAT(GoodVersions(store_).value(), ElementsAre(0));
}

TEST_F(Checkpointing, TheCallsOnStorageDoNotGrowWithTheNumberKept) {
  Start();
  ProxyFileSystem fs(LocalFileSystem());
  const auto mirror = CheckpointMirror::Open(dir_.path() / "mirror", fs).value();
  for (const bool tagged : {false, true}) {
    master::Checkpointer master = MasterOn(fs, {.keep = tagged ? 2 : 0, .mirror = mirror.get()});
    std::vector<int64_t> calls;
    for (int save = 0; save < 10; ++save) {
      Push(400);  // So that each is a full save, of as many files.
      const int64_t before = fs.calls();
      ASSERT_OK(master.Take({.tag = tagged ? absl::StrCat("v", save) : ""}));
      calls.push_back(fs.calls() - before);
    }
    EXPECT_LE(calls.back(), calls[4]) << "tagged: " << tagged;
  }
}

TEST_F(Checkpointing, ADivergedVersionIsRefusedAndDisplacesNoGoodOne) {
  Start(400, {.keep = 1});
  ASSERT_OK(client_->Checkpoint());
  const std::vector<int64_t> ids = {0};
  const std::vector<float> huge(kWidth, 1e30F);
  ASSERT_OK(client_->Push(Update().Gradient(*table_, ids, huge).LearningRate(*table_, 1e30)));
  EXPECT_THAT(client_->Checkpoint(), StatusIs(StatusCode::kOutOfRange, "holds NaN or Inf"));
  EXPECT_THAT(GoodVersions(store_).value(), ElementsAre(1));
  ASSERT_OK(client_->Push(Update().Assign(*table_, ids, huge)));
  ExpectToHoldTheModel(client_->Checkpoint().value());
}

TEST_F(Checkpointing, NoTagMovesOnceTheCallerHasGivenUp) {
  Start();
  ASSERT_OK(client_->Checkpoint("best"));
  Push();
  EXPECT_THAT(
      cluster_->checkpointer().Take({.tag = "best", .move_tag = true, .deadline = absl::Now()}),
      StatusIs(StatusCode::kCancelled, "nothing was saved"));
  EXPECT_THAT(store_.Versions().value(), ElementsAre(1));
  EXPECT_EQ(store_.Resolve("best").value(), 1);
}

TEST_F(Checkpointing, DamageThatAShardFindsIsToldOnceAndMendedFromTheMirror) {
  const auto mirror = CheckpointMirror::Open(store_.job_dir() / "mirror").value();
  base::Mutex mutex;
  std::vector<std::string> warnings;
  Start(400, {.keep = 0, .mirror = mirror.get(), .on_warning = [&](const absl::Status& warning) {
                const base::MutexLock lock(mutex);
                warnings.emplace_back(warning.message());
              }});
  ASSERT_OK(client_->Checkpoint("old"));
  FlipBit(1);
  for (int round = 0; round < 2; ++round) {
    Push();
    ASSERT_OK(client_->Checkpoint());
  }
  cluster_.reset();
  const base::MutexLock lock(mutex);
  EXPECT_THAT(warnings, ElementsAre(testing::HasSubstr("version 1 is damaged")));
  ASSERT_OK(mirror->Repair(store_, 0));
  EXPECT_THAT(GoodVersions(store_).value(), ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace tensorkeep::checkpoint
