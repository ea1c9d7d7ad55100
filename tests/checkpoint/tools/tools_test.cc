#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "checkpoint/tools/copy.h"
#include "checkpoint/tools/diff.h"
#include "checkpoint/tools/digest.h"
#include "checkpoint/tools/export.h"
#include "core/hash.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/test_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {
namespace {

using ::absl::StatusCode;
using ::nlohmann::json;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Optional;
using Fault = FaultFileSystem::Fault;
using Ids = std::vector<int64_t>;
using Floats = std::vector<float>;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();
constexpr int64_t kLargeTableRows = 90'000;
constexpr int64_t kDenseElements = kMaxSliceElements + 3;

// The arrays of an export, joined over its files.
struct Arrays {
  std::map<std::string, Ids> ids;
  std::map<std::string, Floats> floats;

  bool operator==(const Arrays&) const = default;
};

template <class T>
void AppendValues(std::string_view bytes, std::vector<T>& values) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    std::memcpy(&values.emplace_back(), &bytes[at], sizeof(T));
  }
}

// Checks that the arrays are aligned and fill the file exactly. Returns its metadata.
json ParseSafetensors(std::string_view file, Arrays& arrays) {
  uint64_t length = 0;
  std::memcpy(&length, &file.front(), sizeof(length));
  const json header = json::parse(file.substr(sizeof(length), length));
  const size_t start = sizeof(length) + length;
  std::map<size_t, size_t> extents;
  for (const auto& [key, entry] : header.items()) {
    if (key == "__metadata__") continue;
    const size_t begin = start + entry.at("data_offsets").at(0).get<size_t>();
    const size_t end = start + entry.at("data_offsets").at(1).get<size_t>();
    const bool is_ids = entry.at("dtype") == "I64";
    size_t size = is_ids ? sizeof(int64_t) : sizeof(float);
    EXPECT_EQ(begin % size, 0) << key;
    for (const size_t extent : entry.at("shape")) size *= extent;
    EXPECT_EQ(end - begin, size) << key;
    if (size > 0) extents[begin] = end;
    const std::string_view bytes = file.substr(begin, size);
    is_ids ? AppendValues(bytes, arrays.ids[key]) : AppendValues(bytes, arrays.floats[key]);
  }
  size_t covered = start;
  for (const auto& [begin, end] : extents) EXPECT_EQ(begin, std::exchange(covered, end));
  EXPECT_EQ(covered, file.size());
  return header.at("__metadata__");
}

Arrays WeightsOf(const Blocks& blocks) {
  std::map<std::pair<std::string, int64_t>, Floats> sorted;
  for (const auto& [key, values] : blocks) {
    sorted[{std::get<1>(key), std::get<2>(key)}].assign(values.begin(),
                                                        values.begin() + std::ssize(values) / 2);
  }
  Arrays arrays = {{{"items/ids", {}}}, {{"items/weight", {}}}};
  for (const auto& [key, weights] : sorted) {
    const auto& [name, id] = key;
    if (name != "bias") arrays.ids[name + "/ids"].push_back(id);
    Floats& all = arrays.floats[name == "bias" ? name : name + "/weight"];
    all.insert(all.end(), weights.begin(), weights.end());
  }
  return arrays;
}

class ToolsTest : public testing::Test {
 protected:
  void SetUp() override {
    job_.SetUsers(200, 0);
    for (const int64_t id : {kLowest, int64_t{-1}, kHighest}) job_.Set("users", id, 9);
    ASSERT_OK(job_.SaveAndCommit(1));
    ASSERT_OK(fs_.MakeDirectory("/out"));
  }

  // Commits version 2 with a manifest that `edit` has changed.
  void CommitEdited(const std::function<void(Manifest&)>& edit) {
    ASSERT_OK_AND_ASSIGN(Manifest manifest, job_.Save(2));
    edit(manifest);
    ASSERT_OK(store_.Commit(manifest));
  }

  Arrays Load(const absl::StatusOr<ExportResult>& result) {
    EXPECT_OK(result);
    Arrays arrays;
    for (const auto& [path, size] : result.value_or(ExportResult()).files) {
      const std::string file = ReadFile(fs_, path).value();
      EXPECT_EQ(file.size(), size);
      metadata_ = ParseSafetensors(file, arrays);
    }
    return arrays;
  }

  absl::StatusOr<ExportResult> Export(Version version, ExportOptions options = {},
                                      const ReadProgress& progress = {}) {
    options.output = "/out/m.safetensors";
    return ExportCheckpoint(store_, version, options, progress);
  }

  std::vector<std::string> Outputs() { return fs_.List("/out").value(); }

  FaultFileSystem fs_;
  CheckpointStore store_{"/job", fs_};
  TestJob job_{store_, 2, kDenseElements};
  json metadata_;
};

TEST_F(ToolsTest, TheDigestSumsEveryBlocksWeights) {
  uint64_t sum = 0;
  for (const auto& [key, values] : job_.blocks()) {
    sum += BlockDigest(HashText(std::get<1>(key)), std::get<2>(key),
                       std::as_bytes(std::span(values).first(values.size() / 2)));
  }
  EXPECT_EQ(DigestCheckpoint(store_, 1).value(), FormatDigest(sum));
  EXPECT_EQ(VerifyCheckpoint(store_, 1).value(), FormatDigest(sum));
}

TEST_F(ToolsTest, EveryToolNoticesAMissingRow) {
  CommitEdited([](Manifest& manifest) { ++manifest.tensors[2].blocks_per_shard[1]; });
  const auto is_short = StatusIs(StatusCode::kDataLoss, "blocks of 'users'");
  EXPECT_THAT(VerifyCheckpoint(store_, 2), is_short);
  EXPECT_THAT(DiffCheckpoints(store_, 1, 2), is_short);
  EXPECT_THAT(Export(2), is_short);
  EXPECT_THAT(CopyCheckpoint(store_, 2, "/out/copy", 3), is_short);
  EXPECT_THAT(Outputs(), IsEmpty());
}

TEST_F(ToolsTest, AVersionCannotBeRemovedWhileItIsRead) {
  ASSERT_OK(job_.SaveAndCommit(2));
  const auto try_removing = [&](uint64_t, uint64_t) {
    EXPECT_FALSE(store_.Remove(1).value());
    return true;
  };
  EXPECT_OK(VerifyCheckpoint(store_, 1, try_removing));
  EXPECT_OK(DiffCheckpoints(store_, 1, 2, try_removing));
  EXPECT_OK(Export(2, {.since = 1}, try_removing));
  EXPECT_OK(CopyCheckpoint(store_, 1, "/copy", 1, try_removing));
  EXPECT_TRUE(store_.Remove(1).value());
}

TEST_F(ToolsTest, DiffCountsRowsAndDenseElements) {
  job_.Set("users", 7, 7.5);
  job_.Set("users", 8, 5);
  job_.Set("users", 1000, 0);
  job_.Erase("users", kLowest);
  job_.Erase("users", kHighest);
  job_.Set("bias", 1, 3);
  ASSERT_OK(job_.SaveAndCommit(2));
  ASSERT_OK_AND_ASSIGN(const auto diffs, DiffCheckpoints(store_, 1, 2));
  EXPECT_THAT(diffs,
              ElementsAre(FieldsAre("bias", false, 1, 2, IsEmpty(), 0, 0, 3, kMaxSliceElements,
                                    Optional(FieldsAre(2, kMaxSliceElements)), true),
                          FieldsAre("items", true, 1, 2, IsEmpty(), 0, 0, 0, 0,
                                    testing::Eq(std::nullopt), false),
                          FieldsAre("users", true, 1, 2, IsEmpty(), 1, 2, 2, 199,
                                    Optional(FieldsAre(3, 8)), true)));
  EXPECT_TRUE(std::ranges::all_of(DiffCheckpoints(store_, 2, 2).value(), &TensorDiff::same));
}

TEST_F(ToolsTest, ChangedSpecsAndDroppedTensorsAreReported) {
  CommitEdited([](Manifest& manifest) {
    manifest.tensors[1].spec.optimizer.learning_rate = 0.5;
    manifest.tensors[1].spec.storage = Precision::kBfloat16;
    manifest.tensors.pop_back();
  });
  ASSERT_OK_AND_ASSIGN(const auto diffs, DiffCheckpoints(store_, 1, 2));
  EXPECT_THAT(diffs[1].spec,
              ElementsAre(FieldsAre("optimizer", testing::_, testing::HasSubstr("0.5")),
                          FieldsAre("storage", "float32", "bfloat16")));
  EXPECT_EQ(diffs[2].steps_after, std::nullopt);
  EXPECT_EQ(diffs[2].removed, 203);

  Load(Export(2, {.since = 1}));
  EXPECT_EQ(metadata_.at("dropped"), "users");
}

TEST_F(ToolsTest, ACopyHoldsTheVersionOnAnyShardCountWithoutTheOriginal) {
  job_.Erase("users", 5);
  CommitEdited([](Manifest& manifest) { manifest.job = "record"; });
  for (const int32_t shards : {1, 2, 3}) {
    ASSERT_OK(CopyCheckpoint(store_, 2, absl::StrCat("/copies/", shards), shards));
  }
  ASSERT_OK(RemoveAll(fs_, store_.VersionDir(1)));
  ASSERT_OK(RemoveAll(fs_, store_.VersionDir(2)));
  for (const int32_t shards : {1, 2, 3}) {
    const CheckpointStore copy(absl::StrCat("/copies/", shards), fs_);
    EXPECT_EQ(ReadBlocks(copy, 2).value(), job_.blocks());
    ASSERT_OK_AND_ASSIGN(const Manifest manifest, copy.ReadManifest(2));
    EXPECT_EQ(manifest.settings.shard_count, shards);
    EXPECT_EQ(manifest.tensors[2].step_count, 2);
    EXPECT_EQ(manifest.job, "record");
  }
}

TEST_F(ToolsTest, ACopyRefusesADirectoryInUse) {
  EXPECT_THAT(CopyCheckpoint(store_, 1, "/job", 1),
              StatusIs(StatusCode::kAlreadyExists, "holds a job"));
  EXPECT_EQ(ReadBlocks(store_, 1).value(), job_.blocks());
  ASSERT_OK(WriteFileAtomically(fs_, "/out/notes", "mine"));
  EXPECT_THAT(CopyCheckpoint(store_, 1, "/out", 1),
              StatusIs(StatusCode::kAlreadyExists, "not empty"));
  EXPECT_THAT(Outputs(), ElementsAre("notes"));

  auto lock = CheckpointStore("/starting", fs_).LockJob();
  EXPECT_THAT(CopyCheckpoint(store_, 1, "/starting", 1),
              StatusIs(StatusCode::kFailedPrecondition, "running job"));
  lock->reset();
  EXPECT_OK(CopyCheckpoint(store_, 1, "/starting", 1));
}

TEST_F(ToolsTest, ACopyOnADiskThatFillsLeavesNothing) {
  for (int64_t operations = 0;; operations += 3) {
    fs_.FailAfter(operations, Fault::kFullDisk);
    const absl::Status status = CopyCheckpoint(store_, 1, "/out/new/copy", 1).status();
    fs_.Heal();
    if (status.ok()) break;
    ASSERT_THAT(Outputs(), IsEmpty()) << operations << " operations, then " << status;
  }
  EXPECT_EQ(ReadBlocks(CheckpointStore("/out/new/copy", fs_), 1).value(), job_.blocks());
}

TEST_F(ToolsTest, AnExportHoldsAllWeightsByAscendingId) {
  // Too large to be held in memory, and with more rows in one partition than are buffered at once.
  job_.SetUsers(kLargeTableRows, 0);
  for (int64_t id = 1000, rows = 0; rows < 5000; ++id) {
    if (PartitionOfRow(id) != 7) continue;
    job_.Set("users", id, static_cast<float>(rows++));
  }
  job_.Set("items", 5, 1);
  ASSERT_OK(job_.SaveAndCommit(2));
  EXPECT_EQ(Load(Export(2)), WeightsOf(job_.blocks()));
  EXPECT_EQ(metadata_, json({{"version", "2"}}));
  EXPECT_THAT(Outputs(), ElementsAre("m.safetensors"));
}

TEST_F(ToolsTest, ALargeTableIsComparedWithASmallOneAndWithItself) {
  job_.SetUsers(kLargeTableRows, 1e6);
  ASSERT_OK(job_.SaveAndCommit(2));
  job_.Set("users", 8, 50);
  job_.Erase("users", 2);
  ASSERT_OK(job_.SaveAndCommit(3));
  const TensorDiff grown = DiffCheckpoints(store_, 1, 2).value().back();
  EXPECT_EQ(grown.added + grown.changed, kLargeTableRows);
  EXPECT_EQ(grown.changed + grown.unchanged, 203);
  const TensorDiff stepped = DiffCheckpoints(store_, 2, 3).value().back();
  EXPECT_THAT((Ids{stepped.added, stepped.removed, stepped.changed}), ElementsAre(0, 1, 1));
  Arrays changes = Load(Export(3, {.since = 2}));
  EXPECT_THAT(changes.ids["users/deleted_ids"], ElementsAre(2));
  EXPECT_THAT(changes.floats["users/weight"], ElementsAre(50, 51, 52, 53));
}

// Tables of width 1, in which row r of table t is t + r * scale.
Arrays SaveSmallTables(const CheckpointStore& store, Version version, int count, float scale) {
  constexpr int64_t kRows = 8;
  Manifest manifest{.version = version};
  Arrays arrays;
  Blocks blocks;
  for (int table = 0; table < count; ++table) {
    const std::string name = absl::StrCat("t", 1000 + table);
    manifest.tensors.push_back(
        {TensorSpec::Table(name, 1, DefaultOptimizer(OptimizerKind::kSgd)), 0, 0, {kRows}});
    for (int64_t id = 0; id < kRows; ++id) {
      const float weight = static_cast<float>(table) + (static_cast<float>(id) * scale);
      blocks[{PartitionOfRow(id), name, id}] = {weight};
      arrays.ids[name + "/ids"].push_back(id);
      arrays.floats[name + "/weight"].push_back(weight);
    }
  }
  ShardWriter writer(store, 0);
  const auto save = writer.Begin(SaveKind::kFull).value();
  const auto part = save->NewPart();
  for (const auto& [key, values] : blocks) {
    const auto& [partition, name, id] = key;
    EXPECT_OK(part->Put(partition, name, id, std::as_bytes(std::span(values))));
  }
  EXPECT_OK(part->Close());
  manifest.shards = {save->Finish(version).value()};
  EXPECT_OK(store.Commit(manifest));
  return arrays;
}

TEST_F(ToolsTest, ExportAndDiffReadNoMoreForManyTablesThanForOne) {
  std::vector<int64_t> operations;
  for (const int tables : {1, 40}) {
    const CheckpointStore store(absl::StrCat("/tables-", tables), fs_);
    SaveSmallTables(store, 1, tables, 1);
    const Arrays expected = SaveSmallTables(store, 2, tables, 2);
    const int64_t before = fs_.operations();
    const auto exported = ExportCheckpoint(store, 2, {.output = "/out/m.safetensors"});
    ASSERT_OK_AND_ASSIGN(const std::vector<TensorDiff> diffs, DiffCheckpoints(store, 1, 2));
    operations.push_back(fs_.operations() - before);
    EXPECT_EQ(Load(exported), expected);
    ASSERT_EQ(diffs.size(), tables);
    for (const TensorDiff& diff : diffs) {
      EXPECT_THAT((Ids{diff.changed, diff.unchanged}), ElementsAre(7, 1)) << diff.name;
    }
  }
  EXPECT_LT(operations[1], 2 * operations[0]);
}

TEST_F(ToolsTest, AnExportHoldsOnlyTheChosenTensors) {
  EXPECT_EQ(Load(Export(1, {.tensors = {"items", "items"}})), WeightsOf({}));
  EXPECT_THAT(Export(1, {.tensors = {"user"}}), StatusIs(StatusCode::kNotFound, "'users'"));
}

TEST_F(ToolsTest, AnExportSinceAVersionHoldsWhatChanged) {
  job_.Set("users", 8, 50);
  job_.Set("users", -3, 20);
  job_.Erase("users", kHighest);
  job_.Erase("users", 2);
  ASSERT_OK(job_.SaveAndCommit(2));
  const Arrays expected = {
      {{"items/ids", {}},
       {"items/deleted_ids", {}},
       {"users/ids", {-3, 8}},
       {"users/deleted_ids", {2, kHighest}}},
      {{"items/weight", {}}, {"users/weight", {20, 21, 22, 23, 50, 51, 52, 53}}}};
  EXPECT_EQ(Load(Export(2, {.since = 1})), expected);
  EXPECT_EQ(metadata_, json({{"version", "2"}, {"since", "1"}}));

  job_.Set("bias", 1, 40);
  ASSERT_OK(job_.SaveAndCommit(3));
  EXPECT_EQ(Load(Export(3, {.since = 2})).floats["bias"], WeightsOf(job_.blocks()).floats["bias"]);
  EXPECT_THAT(Export(1, {.since = 2}), StatusIs(StatusCode::kInvalidArgument, "later"));
}

TEST_F(ToolsTest, PartsKeepToTheLimitExceptForALoneDenseTensor) {
  ASSERT_OK(Export(1));
  ASSERT_OK_AND_ASSIGN(const ExportResult result, Export(1, {.max_file_size = 1500}));
  EXPECT_EQ(Load(result), WeightsOf(job_.blocks()));
  ASSERT_GT(result.files.size(), 4);
  EXPECT_EQ(Outputs().size(), result.files.size() + 1);
  for (const ExportedFile& file : std::span(result.files).subspan(1)) EXPECT_LE(file.size, 1500);

  const json index = json::parse(ReadFile(fs_, *result.index).value());
  EXPECT_EQ(index["tensors"]["bias"][0]["file"], result.files[0].path.filename().string());
  int64_t rows = 0;
  for (const json& run : index["tensors"]["users/ids"]) {
    EXPECT_EQ(run["first_row"], rows);
    rows += run["shape"][0].get<int64_t>();
  }
  EXPECT_EQ(rows, 203);
  EXPECT_THAT(Export(1, {.max_file_size = 100}),
              StatusIs(StatusCode::kInvalidArgument, "too small"));
}

TEST_F(ToolsTest, AnExportOnADiskThatFillsLeavesNothing) {
  const ExportOptions options = {.tensors = {"users"}, .max_file_size = 3000};
  for (int64_t operations = 0;; ++operations) {
    fs_.FailAfter(operations, Fault::kFullDisk);
    const absl::Status status = Export(1, options).status();
    fs_.Heal();
    if (status.ok()) break;
    ASSERT_THAT(Outputs(), IsEmpty()) << operations << " operations, then " << status;
    operations += operations / 8;
  }
  EXPECT_EQ(Outputs().size(), 3);
}

TEST_F(ToolsTest, CancellingKeepsAnEarlierExportAndLeavesNothingElse) {
  ASSERT_OK(WriteFileAtomically(fs_, "/out/m.safetensors", "earlier"));
  const auto stop_at_the_end = [](uint64_t done, uint64_t total) { return done < total; };
  EXPECT_THAT(Export(1, {}, stop_at_the_end), StatusIs(StatusCode::kCancelled, ""));
  EXPECT_THAT(CopyCheckpoint(store_, 1, "/out/copy", 1, stop_at_the_end),
              StatusIs(StatusCode::kCancelled, ""));
  EXPECT_THAT(Outputs(), ElementsAre("m.safetensors"));
  EXPECT_EQ(ReadFile(fs_, "/out/m.safetensors").value(), "earlier");
}

}  // namespace
}  // namespace tensorkeep::checkpoint
