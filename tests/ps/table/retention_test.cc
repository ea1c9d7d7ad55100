// Admission, eviction and dropping, on logged shards.
#include <set>

#include "tests/ps/logged_job.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using Weights = std::map<int64_t, float>;

TensorSpec BoundedSpec(const Retention& retention) {
  TensorSpec spec = TensorSpec::Table("t", 1, {.learning_rate = 1});
  spec.retention = retention;
  return spec;
}

// Ascending, from negative ones on.
std::vector<int64_t> IdsInPartition(int32_t partition, size_t count) {
  std::vector<int64_t> ids;
  for (int64_t id = -2000; ids.size() < count; ++id) {
    if (checkpoint::PartitionOfRow(id) == partition) ids.push_back(id);
  }
  return ids;
}

// Each gradient is -1, and each assignment 100.
struct Change {
  std::set<int64_t> stepped;
  std::set<int64_t> assigned;
  std::set<int64_t> deleted;
  Generation generation = 0;
};

// The rules of docs/reference/tables.md, on plain maps.
class PlainBoundedTable {
 public:
  explicit PlainBoundedTable(const Retention& retention) : retention_(retention) {}

  void Apply(const Change& change) {
    ++version_;
    for (const int64_t id : change.stepped) {
      const bool admitted = rows_.contains(id) ||
                            counters_[id].value + 1 >= static_cast<float>(retention_.admit_after);
      Entry& entry = admitted ? rows_[id] : counters_[id];
      entry = {entry.value + 1, version_};
      if (admitted) counters_.erase(id);
    }
    for (const int64_t id : change.assigned) {
      rows_[id] = {100, version_};
      counters_.erase(id);
    }
    for (const int64_t id : change.deleted) {
      rows_.erase(id);
      counters_.erase(id);
    }
    Evict(rows_, retention_.max_rows);
    Evict(counters_, retention_.max_counters);
  }

  Weights weights() const {
    Weights all;
    for (const auto& [id, entry] : rows_) all[id] = entry.value;
    return all;
  }

 private:
  struct Entry {
    float value = 0;
    Version pushed = 0;
  };

  void Evict(std::map<int64_t, Entry>& entries, int64_t most) const {
    std::set<std::pair<Version, int64_t>, std::greater<>> newest_first;
    for (const auto& [id, entry] : entries) newest_first.emplace(entry.pushed, id);
    std::map<int32_t, int64_t> kept;
    for (const auto& [pushed, id] : newest_first) {
      const bool stale = retention_.evict_after > 0 && version_ - pushed >= retention_.evict_after;
      if (stale || (most > 0 && ++kept[checkpoint::PartitionOfRow(id)] > most / kPartitionCount)) {
        entries.erase(id);
      }
    }
  }

  const Retention retention_;
  Version version_ = 0;
  std::map<int64_t, Entry> rows_;
  std::map<int64_t, Entry> counters_;
};

std::vector<Push> PartsOf(LoggedJob& job, const Change& change, const PushId& id) {
  std::vector<Push> parts(job.size(), Push{id});
  for (int32_t shard = 0; shard < job.size(); ++shard) {
    const auto add = [&](OperationKind kind, const std::set<int64_t>& all, float value) {
      std::vector<int64_t> ids(all.begin(), all.end());
      std::erase_if(ids, [&](int64_t row) { return ShardOfId(row, job.size()) != shard; });
      if (ids.empty() && kind != OperationKind::kGradient) return;
      const std::vector<float> values(kind == OperationKind::kDelete ? 0 : ids.size(), value);
      parts[shard].operations.push_back({.kind = kind,
                                         .tensor = "t",
                                         .ids = base::Bytes::Own(ids),
                                         .values = base::Bytes::Own(values),
                                         .generation = change.generation});
    };
    add(OperationKind::kGradient, change.stepped, -1);
    add(OperationKind::kAssign, change.assigned, 100);
    add(OperationKind::kDelete, change.deleted, 0);
  }
  return parts;
}

absl::Status StepWith(LoggedJob& job, const Change& change) {
  return job.Send(PartsOf(job, change, StepSlot{job[0].version()}));
}

Weights RowsOf(LoggedJob& job, ReadAt at = ReadAt::Latest()) {
  Weights rows;
  for (int32_t shard = 0; shard < job.size(); ++shard) {
    const ScanPage page = ps::Scan(job[shard].versions(), "t", {}, 1 << 20, at, Later()).value();
    const auto values = page.rows.values.ToVector<float>();
    for (size_t i = 0; const int64_t id : page.rows.ids.ToVector<int64_t>()) rows[id] = values[i++];
  }
  return rows;
}

// Leaves out the ids that read as new rows.
Weights PullAt(LoggedJob& job, const std::vector<int64_t>& ids, Version version) {
  Weights rows;
  for (const int64_t id : ids) {
    const ReadBlocks wanted = {.tensor = "t", .ids = base::Bytes::Own(std::vector{id})};
    const PullResult result = ps::Pull(job[ShardOfId(id, job.size())].versions(), {&wanted, 1},
                                       ReadAt::Fixed(version), Later())
                                  .value();
    if (const float value = result.blocks[0].values.ToVector<float>()[0]; value != 0) {
      rows[id] = value;
    }
  }
  return rows;
}

// The job's last checkpoint, as the origin of a job with another number of shards.
std::unique_ptr<LoggedJob> Resharded(LoggedJob& job, int32_t shard_count) {
  auto next = std::make_unique<LoggedJob>(Mode::kSync, shard_count);
  next->Spill(job.options.spill_dir, job.options.cache_bytes);
  const Version version = job[0].version();
  const checkpoint::CheckpointStore copy("/first", next->fs);
  const auto copy_file = [&](const std::filesystem::path& from, const std::filesystem::path& to) {
    EXPECT_OK(checkpoint::MakeDirectories(next->fs, to.parent_path()));
    EXPECT_OK(
        checkpoint::WriteFileAtomically(next->fs, to, checkpoint::ReadFile(job.fs, from).value()));
  };
  copy_file(job.store.ManifestPath(version), copy.ManifestPath(version));
  const checkpoint::Manifest manifest = job.store.ReadManifest(version).value();
  for (int32_t shard = 0; shard < job.size(); ++shard) {
    for (const checkpoint::SavedFile& file : manifest.shards[shard].files) {
      copy_file(job.store.ShardDir(version, shard) / file.name,
                copy.ShardDir(version, shard) / file.name);
    }
  }
  next->options.restore = {checkpoint::RestoreOptions::Kind::kResume, "/first", version};
  ++next->options.incarnation;
  EXPECT_OK(next->Start());
  return next;
}

Change RandomChange(const std::vector<int64_t>& ids, std::mt19937_64& random) {
  Change change;
  const auto any = [&] { return ids[random() % ids.size()]; };
  for (uint64_t count = random() % 16; count > 0; --count) change.stepped.insert(any());
  if (random() % 4 == 0) change.assigned = {any(), any()};
  if (random() % 3 == 0) change.deleted = {any(), any(), any()};
  return change;
}

class RetentionModelTest : public testing::TestWithParam<std::tuple<Retention, bool>> {};

TEST_P(RetentionModelTest, EqualsPlainMapsThroughSavesRestartsAndResharding) {
  std::vector<int64_t> ids;
  for (const int32_t partition : {0, 400, 1023}) {
    std::ranges::copy(IdsInPartition(partition, 9), std::back_inserter(ids));
  }
  std::mt19937_64 random(7);
  const auto [retention, spills] = GetParam();
  const ScratchDir spill;
  auto job = std::make_unique<LoggedJob>(Mode::kSync, 2);
  if (spills) job->Spill(spill.path(), /*cache_bytes=*/100);
  ASSERT_OK(job->Start());
  ASSERT_OK(job->Declare(BoundedSpec(retention)));
  PlainBoundedTable plain(retention);
  for (Version step = 0; step < 90; ++step) {
    SCOPED_TRACE(step);
    const Weights before = plain.weights();
    const Change change = RandomChange(ids, random);
    plain.Apply(change);
    ASSERT_OK(StepWith(*job, change));
    if (step % 7 == 3) {
      ASSERT_OK(job->Restart(static_cast<int32_t>(random() % job->size())));
    }
    ASSERT_EQ(RowsOf(*job), plain.weights());
    ASSERT_EQ(PullAt(*job, ids, step), before);
    if (step % 10 != 9) continue;
    ASSERT_OK(job->Checkpoint());
    ASSERT_EQ(BlocksOf(job->store, step + 1).size(), plain.weights().size());
    if (step % 30 == 29) job = Resharded(*job, step == 29 ? 3 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Each, RetentionModelTest,
    testing::Combine(testing::Values(Retention{.admit_after = 3}, Retention{.evict_after = 4},
                                     Retention{.max_rows = 3072}, Retention{2, 6, 4096, 2048}),
                     testing::Bool()));

class BoundedTableTest : public testing::Test {
 protected:
  void Start(const TensorSpec& spec) {
    ASSERT_OK(job_.Start());
    ASSERT_OK(job_.Declare(spec));
  }

  absl::Status Drop(int32_t shard) { return job_[shard].tensors().Drop("t", 1).status(); }

  LoggedJob job_{Mode::kSync, 2};
  const std::vector<int64_t> ids_ = IdsInPartition(0, 4);
  const int64_t far_id_ = IdsInPartition(1023, 1)[0];  // On the other shard.
};

TEST_F(BoundedTableTest, OfRowsPushedTogetherTheLowestIdsGo) {
  Start(BoundedSpec({.max_rows = 2048}));
  ASSERT_OK(StepWith(job_, {{ids_.begin(), ids_.end()}}));
  EXPECT_THAT(RowsOf(job_), ElementsAre(Pair(ids_[2], 1), Pair(ids_[3], 1)));
}

TEST_F(BoundedTableTest, AnIdThatReturnsStartsFreshWithItsOptimizerState) {
  TensorSpec spec = BoundedSpec({.evict_after = 1});
  spec.optimizer = DefaultOptimizer(OptimizerKind::kAdagrad, 1);
  Start(spec);
  ASSERT_OK(StepWith(job_, {{ids_[0]}}));
  const Weights first = RowsOf(job_);
  ASSERT_OK(StepWith(job_, {{ids_[0]}}));
  ASSERT_OK(job_.Send({Push{StepSlot{2}}, Push{StepSlot{2}}}));  // It does not name the table.
  EXPECT_THAT(RowsOf(job_), IsEmpty());
  ASSERT_OK(StepWith(job_, {{ids_[0]}}));
  EXPECT_EQ(RowsOf(job_), first);
}

TEST_F(BoundedTableTest, ARowThatIsEvictedDuringASaveIsStillSaved) {
  LoggedJob job(Mode::kSync, 1);
  ASSERT_OK(job.Start());
  ASSERT_OK(job.Declare(BoundedSpec({.evict_after = 1})));
  ASSERT_OK(StepWith(job, {{ids_[0], far_id_}}));
  ASSERT_OK(job[0].rounds().Freeze(99, job[0].rounds().Begin(99).value()));
  for (const int64_t id : ids_) ASSERT_OK(StepWith(job, {{id + 1}}));  // These reuse the rows.
  const std::vector reports = {job[0].rounds().Save(99).value()};
  ASSERT_OK(job.store.Commit(
      checkpoint::AssembleManifest(job.options.settings, reports, absl::Now()).value()));
  job[0].rounds().End(99, /*committed=*/true);
  EXPECT_EQ(RowsOf(job, ReadAt::Fixed(1)), (Weights{{ids_[0], 1}, {far_id_, 1}}));
}

TEST_F(BoundedTableTest, ATableWithoutEvictionHasNoStamps) {
  Start(BoundedSpec({}));
  ASSERT_OK(StepWith(job_, {{ids_[0]}}));
  ASSERT_OK(job_.Checkpoint());
  EXPECT_EQ(BlocksOf(job_.store, 1).at({"t", ids_[0]}).size(), sizeof(float));
}

TEST_F(BoundedTableTest, PackingKeepsRowsTheirAgesAndWhatASaveOwes) {
  Start(BoundedSpec({.evict_after = 3}));
  Change many;
  for (int64_t id = 0; id < 3000; ++id) many.stepped.insert(id);
  ASSERT_OK(StepWith(job_, many));
  ASSERT_OK(job_.Checkpoint());
  Change change = {.stepped = {2998, 2999}};
  for (int64_t id = 0; id < 200; ++id) change.deleted.insert(id);
  ASSERT_OK(StepWith(job_, change));
  const Weights before = RowsOf(job_);
  for (int32_t shard = 0; shard < 2; ++shard) {
    job_[shard].memory().Impose(1'000'000'000, [] { return 800'000'000; });
    EXPECT_THAT(job_[shard].pushes().CheckMemory(),
                StatusIs(StatusCode::kResourceExhausted, "short"));
  }
  EXPECT_EQ(RowsOf(job_), before);
  ASSERT_OK(job_.Checkpoint());
  EXPECT_FALSE(job_.store.ReadManifest(2)->full());
  ASSERT_OK(StepWith(job_, {}));
  ASSERT_OK(StepWith(job_, {}));
  EXPECT_EQ(RowsOf(job_, ReadAt::Fixed(2)), before);
  EXPECT_THAT(RowsOf(job_), ElementsAre(Pair(2998, 2), Pair(2999, 2)));
}

TEST_F(BoundedTableTest, ADropSurvivesARestartAndItsRowsStayGone) {
  Start(BoundedSpec({}));
  ASSERT_OK(StepWith(job_, {{ids_[0], far_id_}}));
  ASSERT_OK(job_.Checkpoint());
  for (int32_t shard = 0; shard < 2; ++shard) ASSERT_OK(Drop(shard));
  ASSERT_OK(job_.Start());
  EXPECT_THAT(ps::Scan(job_[0].versions(), "t", {}, 9, {}, Later()),
              StatusIs(StatusCode::kNotFound, "dropped"));

  for (int32_t shard = 0; shard < 2; ++shard)
    ASSERT_OK(job_[shard].tensors().Declare(BoundedSpec({}), 0, 1));
  ASSERT_OK(StepWith(job_, {.stepped = {ids_[1]}, .generation = 1}));
  ASSERT_OK(job_.Checkpoint());
  ASSERT_OK(job_.Start());
  EXPECT_THAT(RowsOf(job_), ElementsAre(Pair(ids_[1], 1)));
  EXPECT_EQ(RowsOf(job_, ReadAt::Fixed(1)).size(), 2);
}

TEST_F(BoundedTableTest, APushThatADropOvertakesOnOneShardIsTakenByAll) {
  Start(BoundedSpec({}));
  ASSERT_OK(Drop(0));
  ASSERT_OK(StepWith(job_, {{ids_[0], far_id_}}));
  ASSERT_OK(job_.Checkpoint());
  EXPECT_THAT(job_.store.ReadManifest(1)->tensors, IsEmpty());
  ASSERT_OK(job_.Start());
  EXPECT_EQ(job_[1].model().catalog().GenerationOf("t"), 1);
}

TEST_F(BoundedTableTest, ASlotForADroppedTableDoesNotReachItsSuccessor) {
  Start(BoundedSpec({}));
  ASSERT_OK(job_.Send(PartsOf(job_, {{ids_[0]}}, StepSlot{0, 0, 2})));
  for (int32_t shard = 0; shard < 2; ++shard)
    ASSERT_OK(job_[shard].tensors().Declare(BoundedSpec({}), 0, 1));
  ASSERT_OK(job_.Checkpoint());
  ASSERT_OK(job_.Restart(0));
  ASSERT_OK(job_.Send(PartsOf(job_, {.stepped = {ids_[1]}, .generation = 1}, StepSlot{0, 1, 2})));
  EXPECT_THAT(RowsOf(job_), ElementsAre(Pair(ids_[1], 0.5)));
}

TEST_F(BoundedTableTest, ABacklogIsEvictedOverSeveralVersionsStalestFirst) {
  TensorSpec spec = BoundedSpec({.evict_after = 1});
  spec.shape = {2046};  // With its stamp a row is 8 KiB.
  Start(spec);
  const std::vector<int64_t> ids = IdsInPartition(0, 5);
  const Operation gradient = {.tensor = "t",
                              .ids = base::Bytes::Own(ids),
                              .values = base::Bytes::Own(std::vector<float>(ids.size() * 2046))};
  ASSERT_OK(job_[0].pushes().Accept({.id = StepSlot{0}, .operations = {gradient}}, Later()));
  for (const int64_t left : {3, 1, 0}) {
    ASSERT_OK(job_[0].pushes().Accept({StepSlot{job_[0].version()}}, Later()));
    EXPECT_EQ(ps::Scan(job_[0].versions(), "t", {}, 9, {}, Later())->rows.ids.ToVector<int64_t>(),
              std::vector(ids.end() - left, ids.end()));
  }
}

TEST_F(BoundedTableTest, TheCopiesThatAStepMakesCountTowardsTheBudget) {
  Start(TensorSpec::Dense("dense", {1000}, {.learning_rate = 1}));
  const Push push = {.id = StepSlot{0},
                     .operations = {{.tensor = "dense",
                                     .ids = base::Bytes::Own(std::vector<int64_t>{0}),
                                     .values = base::Bytes::Own(std::vector<float>(1000))}}};
  Shard& owner = job_[BlockLayout(TensorSpec::Dense("dense", {1000}, {})).ShardOf(0, 2)];
  uint64_t used = 92'000;
  owner.memory().Impose(100'000, [&] { return used; });
  EXPECT_THAT(owner.pushes().Accept(push, Later()),
              StatusIs(StatusCode::kResourceExhausted, "may take"));
  used = 90'000;
  EXPECT_OK(owner.pushes().Accept(push, Later()));
}

}  // namespace
}  // namespace tensorkeep::ps
