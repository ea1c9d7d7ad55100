// Checkpoints of a running cluster, and reads at a version.
#include <atomic>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "core/placement.h"
#include "core/push_id.h"
#include "proto/framing.h"
#include "proto/methods.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

constexpr OptimizerSpec kSubtracting = {.learning_rate = 1};
constexpr int64_t kDenseSize = (2 * kMaxSliceElements) + 7;
constexpr int32_t kSenders = 4;

// A table of width 2 and a dense tensor, under whole-number pushes.
struct Weights {
  std::map<int64_t, float> rows;  // Both of a row's values are this.
  float dense = 0;                // So are all of its elements.

  bool operator==(const Weights&) const = default;
};

// The ids of a sender's `number`th push, each with gradient 4, as is the dense tensor.
Ids IdsOfPush(int32_t sender, int64_t number) {
  std::mt19937_64 random((number * kSenders) + sender);
  Ids ids(40);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % (50 + (20 * number))) - 10;
  return ids;
}

// `share` is what a gradient of 4 counts for.
Weights After(const std::vector<int64_t>& pushes_by_sender, float share) {
  Weights weights;
  for (int32_t sender = 0; sender < kSenders; ++sender) {
    for (int64_t number = 0; number < pushes_by_sender[sender]; ++number) {
      for (const int64_t id : IdsOfPush(sender, number)) weights.rows[id] -= share;
      weights.dense -= share;
    }
  }
  return weights;
}

absl::StatusOr<Weights> GetWeights(Client& client, Version version) {
  Weights weights;
  Floats dense(kDenseSize, 1);
  TK_RETURN_IF_ERROR(client.GetModel(ReadAt::Fixed(version), [&](const ModelChunk& chunk) {
    EXPECT_EQ(chunk.version, version);
    if (!chunk.spec.is_table()) std::ranges::copy(chunk.values, &dense[chunk.offset]);
    for (size_t i = 0; i < chunk.ids.size(); ++i) {
      EXPECT_TRUE(weights.rows.emplace(chunk.ids[i], chunk.values[2 * i]).second);
      EXPECT_EQ(chunk.values[2 * i], chunk.values[(2 * i) + 1]);
    }
    return absl::OkStatus();
  }));
  EXPECT_EQ(std::ranges::count(dense, dense[0]), kDenseSize);
  weights.dense = dense[0];
  return weights;
}

// Senders that push without a pause, until this is destroyed.
class Load {
 public:
  explicit Load(TestCluster& cluster) : client_(cluster.Connect({.stop = stop_.get_token()})) {
    const Tensor table = *client_->Declare(TensorSpec::Table("t", 2, kSubtracting));
    const Tensor dense = *client_->Declare(TensorSpec::Dense("d", {kDenseSize}, kSubtracting));
    const bool sync = client_->settings().mode == Mode::kSync;
    for (int32_t sender = 0; sender < kSenders; ++sender) {
      EXPECT_EQ(cluster.service().OpenStream(TaskStream(0, sender), Later()).ok(), !sync);
      senders_.emplace_back([=, this] {
        const Floats fours(kDenseSize, 4);
        for (int64_t number = 0; !stop_.stop_requested(); ++number) {
          const Ids ids = IdsOfPush(sender, number);
          const auto pushed = client_->Push(
              Update().Gradient(table, ids, std::span(fours).first(80)).Gradient(dense, fours),
              sync ? PushId(StepSlot{number, sender, kSenders})
                   : StreamPosition{TaskStream(0, sender), number + 1});
          EXPECT_TRUE(pushed.ok() || stop_.stop_requested()) << pushed.status();
        }
      });
    }
  }
  ~Load() { stop_.request_stop(); }

 private:
  std::stop_source stop_;
  std::unique_ptr<Client> client_;
  std::vector<std::jthread> senders_;
};

Weights Expected(const checkpoint::Manifest& manifest) {
  if (manifest.settings.mode == Mode::kSync) {
    return After(std::vector<int64_t>(kSenders, manifest.version), 1);
  }
  std::vector<int64_t> marks;
  marks.reserve(kSenders);
  for (const auto& [stream, mark] : manifest.streams.open) marks.push_back(mark.sequence);
  EXPECT_EQ(std::reduce(marks.begin(), marks.end()), manifest.version);
  return After(marks, 4);
}

class UnderLoad : public testing::TestWithParam<Mode> {};
INSTANTIATE_TEST_SUITE_P(Versions, UnderLoad, testing::Values(Mode::kSync, Mode::kAsync),
                         [](const auto& mode) { return ModeName(mode.param); });

TEST_P(UnderLoad, AVersionIsOneState) {
  const ScratchDir dir;
  std::vector<checkpoint::Manifest> manifests;
  {
    TestCluster cluster(GetParam(), 3, 1, {.job_dir = dir.path()});
    const Load load(cluster);
    const auto client = cluster.Connect();
    for (Version version = 0; manifests.size() < 8; version = manifests.back().version) {
      ASSERT_OK(client->Pull(Reads(), ReadAt::Minimum(version + 2)));
      // This read starts while the version is still being written.
      std::future<absl::StatusOr<Weights>> early;
      const auto read_early = [&](Version frozen) {
        early = std::async(std::launch::async, GetWeights, std::ref(*client), frozen);
      };
      ASSERT_OK_AND_ASSIGN(const master::TakenCheckpoint taken,
                           cluster.checkpointer().Take({.on_frozen = read_early}));
      ASSERT_OK_AND_ASSIGN(const Weights weights, early.get());
      ASSERT_TRUE(weights == Expected(taken.manifest)) << "version " << taken.manifest.version;
      manifests.push_back(taken.manifest);
    }
  }
  // Each is the same when it is read, or restored, on another number of shards.
  for (const checkpoint::Manifest& restored : {manifests[3], manifests.back()}) {
    const TestCluster cluster(
        Mode::kSync, 2, 1,
        {.job_dir = dir.path(), .restore = {{.job_dir = dir.path(), .version = restored.version}}});
    const auto client = cluster.Connect();
    for (const checkpoint::Manifest& manifest : manifests) {
      if (manifest.version > restored.version) continue;
      ASSERT_OK_AND_ASSIGN(const Weights weights, GetWeights(*client, manifest.version));
      ASSERT_TRUE(weights == Expected(manifest)) << "version " << manifest.version;
    }
  }
}

TEST(Versions, AFixedPullOfALiveStepIsExactOrNotFound) {
  TestCluster cluster(Mode::kSync, 3);
  const Load load(cluster);
  const auto client = cluster.Connect();
  const Tensor table = *client->Declare(TensorSpec::Table("t", 2, kSubtracting));
  Ids ids(50);
  std::iota(ids.begin(), ids.end(), -10);
  Floats rows(100);
  for (int exact = 0; exact < 10;) {
    const Version version = *client->Pull(Reads()) + (exact % 2);
    const auto pulled = client->Pull(Reads().Rows(table, ids, rows), ReadAt::Fixed(version));
    if (absl::IsNotFound(pulled.status())) continue;
    ASSERT_OK(pulled);
    Weights expected = After(std::vector<int64_t>(kSenders, version), 1);
    for (size_t i = 0; i < ids.size(); ++i) ASSERT_EQ(rows[2 * i], expected.rows[ids[i]]);
    ++exact;
  }
}

class VersionsTest : public testing::Test {
 protected:
  void Start(int32_t shards, TestCluster::Storage storage = {}) {
    client_.reset();
    cluster_.reset();
    if (storage.job_dir.empty()) storage.job_dir = dir_.path();
    cluster_.emplace(Mode::kAsync, shards, 1, storage);
    client_ = cluster_->Connect();
  }
  void Restart(int32_t shards, Version version, checkpoint::RestoreOptions::Kind kind = {}) {
    Start(shards, {.restore = {{kind, dir_.path(), version}}});
  }

  // Returns the version of a checkpoint after the push.
  Version PushAndSave(const Tensor& table, float gradient) {
    EXPECT_OK(client_->Push(Update().Gradient(table, Ids{1}, Floats{gradient})));
    return client_->Checkpoint().value();
  }
  Floats Rows(const Tensor& table, const Ids& ids, ReadAt at = {}) {
    Floats rows(ids.size() * table.spec().elements());
    EXPECT_OK(client_->Pull(Reads().Rows(table, ids, rows), at));
    return rows;
  }

  ScratchDir dir_;
  checkpoint::CheckpointStore store_{dir_.path()};
  std::optional<TestCluster> cluster_;
  std::unique_ptr<Client> client_;
};

TEST_F(VersionsTest, TrainingGoesOnAsIfNeverStoppedUnderEveryOptimizer) {
  const auto train = [&](int64_t first, int64_t last) {
    for (int64_t number = first; number < last; ++number) {
      const Ids ids = IdsOfPush(0, number);
      Floats gradients(700 * 100);
      std::iota(gradients.begin(), gradients.end(), static_cast<float>(number));
      Update update;
      for (const OptimizerKind kind : AllOptimizerKinds()) {
        const OptimizerSpec optimizer = DefaultOptimizer(kind, 0.01);
        const auto normal = InitializerSpec::Normal(0, 1);
        const std::string name = OptimizerName(kind);
        const Tensor table = *client_->Declare(TensorSpec::Table(name, 3, optimizer, normal));
        update.Gradient(table, ids, std::span(gradients).first(120))
            .Delete(table, std::span(ids).first(5))
            .Gradient(*client_->Declare(TensorSpec::Dense(name + "!", {700, 100}, optimizer)),
                      gradients);
      }
      ASSERT_OK(client_->Push(update));
    }
  };
  Start(2);
  train(0, 2);
  const std::string at_two = *client_->ModelDigest();
  ASSERT_EQ(*client_->Checkpoint(), 2);
  train(2, 4);
  const std::string at_four = *client_->ModelDigest();
  Restart(3, 2);
  train(2, 4);
  EXPECT_EQ(*client_->ModelDigest(ReadAt::Minimum(4)), at_four);
  EXPECT_EQ(*client_->ModelDigest(ReadAt::Fixed(2)), at_two);
}

TEST_F(VersionsTest, ANewRunMayChangeRatesOnceAndAddTables) {
  Start(2);
  PushAndSave(*client_->Declare(TensorSpec::Table("t", 1, kSubtracting)), 1);
  const TensorSpec faster = TensorSpec::Table("t", 1, {.learning_rate = 10});
  Restart(2, 1);
  EXPECT_THAT(client_->Declare(faster), StatusIs(StatusCode::kAlreadyExists, "learning_rate=10"));
  Restart(2, 1, checkpoint::RestoreOptions::Kind::kNewRun);
  EXPECT_FALSE(client_->Declare(TensorSpec::Table("t", 2, kSubtracting)).ok());
  ASSERT_OK_AND_ASSIGN(const Tensor table, client_->Declare(faster));
  EXPECT_FALSE(client_->Declare(TensorSpec::Table("t", 1, kSubtracting)).ok());
  ASSERT_OK(client_->Declare(TensorSpec::Table("added", 1, kSubtracting)));
  EXPECT_EQ(PushAndSave(table, 1), 2);
  EXPECT_THAT(Rows(table, {1}), ElementsAre(-11));
}

TEST_F(VersionsTest, WeightsAloneAreCopiedByNameAndShape) {
  Start(2);
  Floats values(3000 * 70);
  std::iota(values.begin(), values.end(), 0.0F);
  const OptimizerSpec rowwise = DefaultOptimizer(OptimizerKind::kRowwiseAdagrad);
  ASSERT_OK(client_->Declare(TensorSpec::Dense("d", {3000, 70}, rowwise), values));
  PushAndSave(*client_->Declare(TensorSpec::Table("other", 1, kSubtracting)), 5);
  PushAndSave(*client_->Declare(TensorSpec::Table("t", 1, kSubtracting)), 5);

  const ScratchDir fresh;
  Start(3, {.job_dir = fresh.path(),
            .restore = {{checkpoint::RestoreOptions::Kind::kWeightsOnly, dir_.path(), 2}}});
  DenseCopy copy(*client_->Declare(TensorSpec::Dense("d", {3000, 70}, kSubtracting)));
  EXPECT_EQ(*client_->Pull(Reads().Dense(copy)), 0);
  EXPECT_TRUE(std::ranges::equal(copy.values(), values));
  EXPECT_THAT(Rows(*client_->Declare(TensorSpec::Table("t", 1, rowwise)), {1}), ElementsAre(-5));
  EXPECT_THAT(Rows(*client_->Declare(TensorSpec::Table("other", 2, {})), {1}), ElementsAre(0, 0));
}

TEST_F(VersionsTest, PruningSparesTaggedVersionsAndThoseBeingRead) {
  Start(2, {.checkpoints = {.keep = 1}});
  const Tensor table = *client_->Declare(TensorSpec::Table("t", 1, kSubtracting));
  ASSERT_EQ(*client_->Checkpoint("start"), 0);
  PushAndSave(table, 1);
  {
    const auto pin = store_.Pin(1);
    PushAndSave(table, 1);
    EXPECT_THAT(*store_.Versions(), ElementsAre(0, 1, 2));
  }
  PushAndSave(table, 1);
  EXPECT_THAT(*store_.Versions(), ElementsAre(0, 3));
  EXPECT_THAT(client_->Pull(Reads(), ReadAt::Fixed(1)), StatusIs(StatusCode::kNotFound, "0, 3"));
  EXPECT_THAT(GetWeights(*client_, 1), StatusIs(StatusCode::kNotFound, "0, 3"));
}

TEST_F(VersionsTest, AModelStreamKeepsItsCheckpointToTheEnd) {
  Start(1, {.checkpoints = {.keep = 1}});
  const Tensor table = *client_->Declare(TensorSpec::Table("t", 1, kSubtracting));
  // More than gRPC and the socket will buffer, so that the shard is still reading.
  constexpr size_t kSize = 16 << 20;
  ASSERT_OK(client_->Declare(TensorSpec::Dense("d", {kSize}, kSubtracting)));
  PushAndSave(table, 1);
  size_t values = 0;
  ASSERT_OK(client_->GetModel(ReadAt::Fixed(1), [&](const ModelChunk& chunk) {
    if (values == 0) PushAndSave(table, 1);
    values += chunk.values.size();
    return absl::OkStatus();
  }));
  EXPECT_EQ(values, kSize + 1);
}

TEST_F(VersionsTest, ATemporaryCheckpointGoesUnlessItWasMadePermanent) {
  Start(2);
  const Tensor table = *client_->Declare(TensorSpec::Table("t", 1, kSubtracting));
  ASSERT_OK(cluster_->checkpointer().Take({.temporary = true}));
  ASSERT_OK(client_->Push(Update().Gradient(table, Ids{7}, Floats{1})));
  ASSERT_OK(cluster_->checkpointer().Take({.temporary = true}));
  ASSERT_EQ(*client_->Checkpoint(), 1);
  for (const Version version : {0, 1}) ASSERT_OK(cluster_->checkpointer().Discard(version));
  EXPECT_THAT(*store_.Versions(), ElementsAre(1));
  EXPECT_THAT(Rows(table, {7}, ReadAt::Fixed(1)), ElementsAre(-1));
}

TEST_F(VersionsTest, ACheckpointThatIsDiscardedDuringARoundOfItsVersionIsKept) {
  Start(1);
  ASSERT_OK(client_->Declare(TensorSpec::Table("t", 1, kSubtracting)));
  master::Checkpointer& checkpointer = cluster_->checkpointer();
  ASSERT_OK(checkpointer.Take({.temporary = true}));
  const auto discard = [&](Version version) { EXPECT_OK(checkpointer.Discard(version)); };
  ASSERT_OK_AND_ASSIGN(const auto taken, checkpointer.Take({.on_frozen = discard}));
  EXPECT_FALSE(taken.is_new);
  EXPECT_THAT(*store_.Versions(), ElementsAre(0));
}

TEST_F(VersionsTest, NoCheckpointBuildsOnADamagedFileOrVouchesForOne) {
  Start(1);
  const Tensor table = *client_->Declare(TensorSpec::Table("t", 1, kSubtracting));
  ASSERT_OK(client_->Push(Update().Gradient(table, IdsOfPush(0, 9), Floats(40, 1))));
  ASSERT_EQ(*client_->Checkpoint(), 1);
  for (const auto& file : std::filesystem::directory_iterator(store_.ShardDir(1, 0))) {
    if (file.path().extension() == ".sst") std::filesystem::resize_file(file, 10);
  }
  EXPECT_EQ(*client_->Checkpoint(), 1);
  EXPECT_EQ(*client_->ModelDigest(ReadAt::Fixed(1)), *client_->ModelDigest());
  EXPECT_EQ(PushAndSave(table, 1), 2);
  EXPECT_EQ(*client_->ModelDigest(ReadAt::Fixed(2)), *client_->ModelDigest());
}

TEST_F(VersionsTest, ATensorDeclaredAfterACheckpointIsNeverSilentlyLeftOut) {
  Start(2);
  ASSERT_EQ(*client_->Checkpoint(), 0);
  ASSERT_OK(client_->Declare(TensorSpec::Dense("first", {1}, kSubtracting), Floats{5}));
  ASSERT_EQ(*client_->Checkpoint(), 0);
  EXPECT_EQ(store_.ReadManifest(0)->tensors.size(), 1);
  ASSERT_OK(client_->Declare(TensorSpec::Dense("second", {1}, kSubtracting), Floats{6}));
  EXPECT_THAT(client_->Checkpoint(), StatusIs(StatusCode::kFailedPrecondition, "'second'"));
  ASSERT_OK(client_->Push(Update()));
  EXPECT_EQ(store_.ReadManifest(*client_->Checkpoint())->tensors.size(), 2);
}

TEST_F(VersionsTest, ChosenRowsComeFromTheClientOrTheMaster) {
  Start(3);
  const Tensor table =
      *client_->Declare(TensorSpec::Table("t", 1, kSubtracting, InitializerSpec::Constant(9)));
  PushAndSave(table, 1);
  PushAndSave(table, 1);
  std::map<int64_t, float> rows;
  const ModelVisitor collect = [&](const ModelChunk& chunk) {
    for (size_t i = 0; i < chunk.ids.size(); ++i) rows[chunk.ids[i]] = chunk.values[i];
    return absl::OkStatus();
  };
  ASSERT_OK(client_->GetModel(ReadAt::Fixed(1), collect, {{{"t", {1, 2}}}}));
  EXPECT_EQ(rows, (std::map<int64_t, float>{{1, 8}, {2, 9}}));
  EXPECT_THAT(client_->GetModel(ReadAt::Fixed(1), collect, {{{"nameless"}}}),
              StatusIs(StatusCode::kNotFound, "nameless"));
  EXPECT_THAT(client_->GetModel({}, [](auto&) { return absl::UnavailableError("mine"); }),
              StatusIs(StatusCode::kUnavailable, "mine"));

  std::string values;
  rpc::Call call{std::make_shared<rpc::Channel>(cluster_->address()),
                 proto::methods::kGetWholeModel,
                 {base::Bytes()},
                 [&](const base::Bytes& message) {
                   v1::ModelChunk chunk;
                   TK_RETURN_IF_ERROR(rpc::Parse(message, chunk));
                   values += chunk.blocks(0).values();
                   return absl::OkStatus();
                 }};
  rpc::RunCalls({&call, 1}, Later());
  ASSERT_OK(call.status);
  EXPECT_THAT(base::Bytes(values).ToVector<float>(), ElementsAre(7));
}

}  // namespace
}  // namespace tensorkeep::client
