#include "ps/table/table.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/loops.h"
#include "base/parallel.h"
#include "core/floats.h"
#include "ps/cache/row_cache.h"
#include "ps/table/admission.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {
namespace {

constexpr size_t kMaxGrain = 1024;
constexpr size_t kFloatsPerTask = 1 << 16;

// Keeps the rounding's random bits apart from the initializer's.
constexpr uint64_t kRoundingSalt = 0x726f756e64;

}  // namespace

Table::Table(TensorSpec spec, uint64_t seed, BucketPool& pool, CacheBudget* budget)
    : LocalTensor(std::move(spec), seed),
      width_(layout().width()),
      grain_(std::clamp<size_t>(kFloatsPerTask / width_, 1, kMaxGrain)),
      format_(this->spec().storage, width_, block_floats() - width_),
      rounding_key_(HashText(this->spec().name, seed ^ kRoundingSalt)),
      prefaulter_(pool.prefaulter()),
      index_(pool),
      slabs_(format_.row_floats()) {
  const Retention& retention = this->spec().retention;
  if (retention.evicts()) {
    index_.Split();
    ages_.emplace(retention, block_floats() * sizeof(float), index_, slabs_);
  }
  if (retention.admits())
    counters_ = std::make_unique<Table>(CountersSpec(this->spec()), 0, pool, budget);
  if (budget == nullptr) return;
  cache_ = std::make_unique<RowCache>(*budget, RowCache::Parts{format_, index_, slabs_, history_,
                                                               recent_, ages_ ? &*ages_ : nullptr});
}

Table::~Table() = default;

bool Table::has_cold_rows() const { return cache_ && cache_->cold_rows() > 0; }

size_t Table::block_count() const { return index_.size() + (cache_ ? cache_->cold_rows() : 0); }

PartitionSet Table::UsedPartitions() const {
  return has_cold_rows() ? index_.UsedPartitions() | cache_->spilled() : index_.UsedPartitions();
}

void Table::FindToChange(std::span<const int64_t> ids, std::span<RowNumber> rows) {
  index_.Find(ids, rows);
  if (cache_) cache_->Admit(ids, rows);
}

void Table::VisitRows(std::span<const int64_t> ids,
                      absl::FunctionRef<void(size_t, std::span<const float* const>)> visit) const {
  const size_t run = 16 * grain_;
  for (size_t first = 0; first < ids.size(); first += run) {
    const std::span<const int64_t> some = ids.subspan(first, std::min(run, ids.size() - first));
    if (has_cold_rows()) {
      visit(first, cache_->Locate(some).rows);
      continue;
    }
    std::vector<RowNumber> numbers(some.size());
    index_.Find(some, numbers);
    std::vector<const float*> rows(some.size());
    std::ranges::transform(numbers, rows.begin(), [this](RowNumber row) {
      return row == RowIndex::kAbsent ? nullptr : slabs_[row];
    });
    visit(first, rows);
  }
}

RowNumber Table::AllocateRow() {
  const RowNumber row = slabs_.Allocate();
  history_.Created(row);
  if (cache_) cache_->Created(row);
  return row;
}

void Table::Shed() {
  if (!cache_ || !cache_->budget().IsExceeded(is_frozen())) return;
  if (cache_->budget().Shrink(std::array{cache_.get()}) && !is_frozen()) Pack();
}

std::optional<size_t> Table::CountChanges() const {
  const std::optional<size_t> changes = history_.CountChanges();
  return changes && cache_ ? *changes + cache_->CountChanges() : changes;
}

void Table::Freeze(bool full, FreezeBudget& budget) {
  history_.Freeze(full, budget);
  if (cache_) cache_->Freeze(full);
}

void Table::Thaw(bool saved) {
  history_.Thaw(saved);
  if (cache_) cache_->Thaw(saved);
}

void Table::Read(std::span<const int64_t> ids, std::span<float> out) const {
  if (has_cold_rows()) {
    return VisitRows(ids, [&](size_t first, std::span<const float* const> rows) {
      for (size_t i = first; i < first + rows.size(); ++i) {
        if (rows[i - first] == nullptr) initializer().Fill(ids[i], out.subspan(i * width_, width_));
      }
      CopyWeights(rows, &out[first * width_]);
    });
  }
  std::vector<RowNumber> found(ids.size());
  base::ParallelFor(ids.size(), grain_, [&](size_t begin, size_t end) {
    const std::span<RowNumber> rows = std::span(found).subspan(begin, end - begin);
    index_.Find(ids.subspan(begin, rows.size()), rows);
    ReadRun(ids.subspan(begin, rows.size()), rows, &out[begin * width_]);
  });
  // The other initializers are quicker than a copy.
  const bool slow_to_draw = spec().initializer.kind == InitializerSpec::Kind::kNormal;
  recent_.Add(ids, std::move(found), slow_to_draw ? out : std::span<float>());
}

void Table::ReadRun(std::span<const int64_t> ids, std::span<const RowNumber> rows,
                    float* out) const {
  std::array<const float*, kMaxGrain> sources;
  for (size_t i = 0; i < rows.size(); ++i) {
    const bool exists = rows[i] != RowIndex::kAbsent;
    sources[i] = exists ? slabs_[rows[i]] : nullptr;
    if (!exists) initializer().Fill(ids[i], {out + (i * width_), width_});
  }
  CopyWeights(std::span(sources).first(rows.size()), out);
}

void Table::CopyWeights(std::span<const float* const> sources, float* out) const {
  if (!format_.is_plain()) {
    return optimizer::kernels::WidenRows(format_.storage(), width_, format_.weight_floats(),
                                         sources, out);
  }
  base::WithConstantWidth(width_, [sources, out](auto width) {
    const auto row_of = [&](size_t i) { return sources[i]; };
    VisitPrefetched(sources.size(), width, row_of, [&](size_t i) {
      if (sources[i] != nullptr) CopyFloats(out + (i * width), sources[i], width);
    });
  });
}

bool Table::FindAbsent(std::span<const int64_t> ids, std::span<RowNumber> rows) const {
  if (std::ranges::count(rows, RowIndex::kAbsent) == 0) return true;
  std::array<int64_t, kMaxGrain> absent;
  std::array<uint16_t, kMaxGrain> places;
  size_t count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    absent[count] = ids[i];
    places[count] = static_cast<uint16_t>(i);
    count += static_cast<size_t>(rows[i] == RowIndex::kAbsent);
  }
  std::array<RowNumber, kMaxGrain> found;
  index_.Find(std::span(absent).first(count), std::span(found).first(count));
  for (size_t i = 0; i < count; ++i) rows[places[i]] = found[i];
  return std::ranges::count(std::span(found).first(count), RowIndex::kAbsent) == 0;
}

void Table::InitializeRow(int64_t id, const float* drawn, float* row,
                          std::vector<float>& scratch) const {
  if (!format_.is_plain()) scratch.resize(format_.block_floats());
  float* const block = format_.is_plain() ? row : scratch.data();
  if (drawn == nullptr) {
    Initialize(id, block);
  } else {
    CopyFloats(block, drawn, width_);
    optimizer().InitializeState(block, width_);
  }
  if (block != row) format_.SetBlock(row, block);
}

template <class Write>
void Table::WriteRows(const BlockBatch& batch, const Write& write) {
  const std::span<const int64_t> ids = batch.ids;
  snapshots_.Keep(ids);
  last_created_ = std::vector<RowIndex::Entry>();
  RecentLookups::Found remembered = recent_.Take(ids);
  std::vector<RowNumber>& rows = remembered.rows;
  rows.resize(ids.size(), RowIndex::kAbsent);
  if (cache_) cache_->Admit(ids, rows);
  const auto end_write = [&] {
    history_.AfterWrite(rows);
    if (cache_) cache_->Written(rows);
  };
  const auto write_run = [&](size_t begin, size_t end) {
    history_.BeforeWrite(ids.subspan(begin, end - begin),
                         std::span(rows).subspan(begin, end - begin));
    std::array<float*, kMaxGrain> blocks;
    for (size_t i = begin; i < end; ++i) blocks[i - begin] = slabs_[rows[i]];
    base::RowPointers values;
    write(ids.subspan(begin, end - begin), std::span(blocks).first(end - begin),
          values.Find(batch.values, width_ * sizeof(float), begin, end - begin));
    if (!ages_) return;
    for (float* row : std::span(blocks).first(end - begin)) ages_->NotePush(row, version_);
  };

  // A run whose rows all exist is written at once. The others wait for their rows to be created.
  std::vector<uint8_t> run_waits((ids.size() + grain_ - 1) / grain_);
  base::ParallelFor(ids.size(), grain_, [&](size_t begin, size_t end) {
    const std::span<RowNumber> found = std::span(rows).subspan(begin, end - begin);
    if (FindAbsent(ids.subspan(begin, end - begin), found)) {
      write_run(begin, end);
    } else {
      run_waits[begin / grain_] = 1;
    }
  });
  if (std::ranges::count(run_waits, 1) == 0) return end_write();

  std::vector<RowIndex::Entry> created;
  created.reserve(ids.size());
  std::vector<uint8_t> is_new(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] != RowIndex::kAbsent) continue;
    rows[i] = AllocateRow();
    is_new[i] = 1;
    created.push_back({ids[i], rows[i]});
  }
  index_.InsertInParallel(created);
  remembered.first_values.resize(ids.size());
  if (ages_) {
    for (const RowIndex::Entry& entry : created) ages_->Created(entry.id, version_);
  }
  base::ParallelFor(ids.size(), grain_, [&](size_t begin, size_t end) {
    if (run_waits[begin / grain_] == 0) return;
    std::vector<float> scratch;
    for (size_t i = begin; i < end; ++i) {
      if (is_new[i] != 0)
        InitializeRow(ids[i], remembered.first_values[i], slabs_[rows[i]], scratch);
    }
    write_run(begin, end);
  });
  end_write();
  if (!has_cold_rows()) slabs_.PrefaultAhead(prefaulter_);
  last_created_ = std::move(created);
}

void Table::Apply(optimizer::Optimizer::Step step, const BlockBatch& gradients,
                  std::span<float> before) {
  const BlockBatch admitted = counters_ ? Admit(*this, *counters_, gradients) : BlockBatch();
  WriteRows(counters_ ? admitted : gradients, [&](auto ids, auto rows, auto values) {
    if (!before.empty()) CopyWeights(rows, &before[(ids.data() - gradients.ids.data()) * width_]);
    optimizer().Apply(step, width_, rows, values, {spec().storage, rounding_key_, ids});
  });
}

void Table::Assign(const BlockBatch& weights) {
  if (counters_) counters_->Delete(weights.ids);
  WriteRows(weights, [&](auto /*ids*/, auto rows, auto values) {
    std::vector<float> aligned(format_.is_plain() ? 0 : width_);
    const auto row_of = [&](size_t i) { return rows[i]; };
    VisitPrefetched(rows.size(), format_.weight_floats(), row_of, [&](size_t i) {
      if (format_.is_plain()) return CopyFloats(rows[i], values[i], width_);
      CopyFloats(aligned.data(), values[i], width_);
      format_.SetWeights(rows[i], aligned.data());
    });
  });
}

void Table::Load(std::span<const int64_t> ids, std::span<const float> blocks) {
  std::vector<RowIndex::Entry> created;
  std::vector<float*> rows;
  const size_t floats = block_floats();
  {
    const base::MutexLock lock(loading_);
    if (cache_ && !cache_->budget().HasRoomToLoad(ids.size() * cache_->row_bytes())) {
      return cache_->LoadCold(ids, blocks);
    }
    for (const int64_t id : ids) {
      const RowNumber row = AllocateRow();
      created.push_back({id, row});
      rows.push_back(slabs_[row]);
      if (ages_)
        ages_->Created(id, RowAges::LastPushBefore(blocks.data() + (rows.size() * floats)));
    }
    index_.Insert(created);
    if (cache_) cache_->Account();
  }
  // Most of the time goes to faulting these pages in, so it is spent outside the lock.
  for (size_t i = 0; i < rows.size(); ++i) format_.SetBlock(rows[i], &blocks[i * floats]);
}

void Table::ReadBlocks(std::span<const int64_t> ids, std::vector<float>& blocks) const {
  const size_t floats = block_floats();
  const size_t kept = blocks.size();
  blocks.resize(kept + (ids.size() * floats));
  VisitRows(ids, [&](size_t first, std::span<const float* const> rows) {
    float* const out = &blocks[kept + (first * floats)];
    VisitPrefetched(
        rows.size(), slabs_.row_floats(), [&](size_t i) { return rows[i]; },
        [&](size_t i) { format_.GetBlock(rows[i], out + (i * floats)); });
  });
}

void Table::Overwrite(std::span<const int64_t> ids, std::span<const float> blocks) {
  std::vector<RowNumber> rows(ids.size());
  FindToChange(ids, rows);
  const size_t floats = block_floats();
  std::vector<RowIndex::Entry> created;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (rows[i] != RowIndex::kAbsent) continue;
    rows[i] = AllocateRow();
    created.push_back({ids[i], rows[i]});
    if (ages_) ages_->Created(ids[i], RowAges::LastPushBefore(blocks.data() + ((i + 1) * floats)));
  }
  index_.Insert(created);
  const auto row_of = [&](size_t i) { return slabs_[rows[i]]; };
  VisitPrefetched(rows.size(), slabs_.row_floats(), row_of,
                  [&](size_t i) { format_.SetBlock(row_of(i), &blocks[i * floats]); });
  if (cache_) cache_->Account();
  Shed();
}

std::vector<int64_t> Table::Select(std::span<const int64_t> ids, bool existing) const {
  std::vector<int64_t> selected;
  VisitRows(ids, [&](size_t first, std::span<const float* const> rows) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if ((rows[i] != nullptr) == existing) selected.push_back(ids[first + i]);
    }
  });
  return selected;
}

void Table::Delete(std::span<const int64_t> ids) {
  if (counters_) counters_->Erase(ids);
  Erase(ids);
}

void Table::BeginVersion(Version version) {
  version_ = version;
  if (ages_) ages_->NoteSizes();
  if (counters_) counters_->BeginVersion(version);
}

void Table::EndVersion(absl::FunctionRef<void(const Table&, std::span<const int64_t>)> evicting) {
  if (counters_) counters_->EndVersion(evicting);
  if (!ages_) return;
  const std::vector<int64_t> due = ages_->TakeDue(version_);
  if (!due.empty()) evicting(*this, due);
  Erase(due);
}

void Table::Pack() {
  constexpr size_t kRowsPerFreeRow = 64;
  if (counters_) counters_->Pack();
  const auto used = static_cast<RowNumber>(index_.size());
  recent_.Clear();
  if (slabs_.free_rows() <= used / kRowsPerFreeRow) return;
  index_.Renumber([&](RowNumber row) {
    if (row < used) return row;
    const RowNumber hole = slabs_.MoveBelow(used, row);
    history_.Moved(row, hole);
    if (cache_) cache_->Moved(row, hole);
    return hole;
  });
  slabs_.Truncate(used);
  index_.Shrink();
  if (cache_) cache_->Account();
}

void Table::Erase(std::span<const int64_t> ids) {
  if (ids.empty()) return;
  snapshots_.Keep(ids);
  recent_.Clear();
  for (size_t begin = 0; begin < ids.size(); begin += kMaxGrain) {
    // The batched lookup brings the buckets into the cache.
    const auto run = ids.subspan(begin, std::min(kMaxGrain, ids.size() - begin));
    std::array<RowNumber, kMaxGrain> rows;
    FindToChange(run, std::span(rows).first(run.size()));
    std::vector<int64_t> erased;
    for (size_t i = 0; i < run.size(); ++i) {
      if (rows[i] == RowIndex::kAbsent) continue;
      history_.BeforeDelete(run[i], rows[i]);
      slabs_.Free(index_.Erase(run[i]));
      if (cache_) erased.push_back(run[i]);
    }
    if (cache_) cache_->Erased(std::move(erased));
  }
}

uint64_t Table::Digest() const {
  std::atomic<uint64_t> digest = 0;
  const PartitionSet used = UsedPartitions();
  base::ParallelFor(
      kPartitionCount, used.count() > 64 ? 64 : kPartitionCount, [&](size_t begin, size_t end) {
        uint64_t sum = 0;
        std::vector<float> weights(width_);
        for (size_t partition = begin; partition < end; ++partition) {
          if (!used[partition]) continue;
          const auto entries = index_.EntriesOf(static_cast<int32_t>(partition));
          const auto row_of = [&](size_t i) { return slabs_[entries[i].row]; };
          const auto add = [&](int64_t id, const float* row) {
            format_.GetWeights(row, weights.data());
            sum += DigestOf(id, weights.data());
            return true;
          };
          VisitPrefetched(entries.size(), format_.weight_floats(), row_of,
                          [&](size_t i) { add(entries[i].id, row_of(i)); });
          if (cache_) cache_->VisitCold(spill::Key::StartOf(static_cast<int32_t>(partition)), add);
        }
        digest += sum;
      });
  return digest;
}

std::vector<int64_t> Table::IdsOf(int32_t partition, std::optional<int64_t> after_id,
                                  size_t limit) const {
  const std::vector<RowIndex::Entry> entries = index_.EntriesOf(partition);
  std::vector<int64_t> ids(entries.size());
  std::ranges::transform(entries, ids.begin(), &RowIndex::Entry::id);
  if (!cache_) return ids;
  cache_->VisitCold({partition, after_id.value_or(INT64_MIN)}, [&](int64_t id, const float*) {
    if (id != after_id) ids.push_back(id);
    return ids.size() - entries.size() < limit;
  });
  return ids;
}

void Table::ReadPartition(int32_t partition, const absl::flat_hash_set<int64_t>& skipped,
                          search::Rows& rows) const {
  const std::vector<RowIndex::Entry> entries = index_.EntriesOf(partition);
  rows.ids.clear();
  std::vector<const float*> sources;
  sources.reserve(entries.size());
  for (const auto& [id, row] : entries) {
    if (!skipped.empty() && skipped.contains(id)) continue;
    rows.ids.push_back(id);
    sources.push_back(slabs_[row]);
  }
  if (rows.in_place && format_.is_plain()) {
    rows.in_place(rows.ids, sources);
    rows.ids.clear();
    sources.clear();
  }
  rows.weights.resize(sources.size() * width_);
  CopyWeights(sources, rows.weights.data());
  if (!cache_) return;
  cache_->VisitCold(spill::Key::StartOf(partition), [&](int64_t id, const float* row) {
    if (!skipped.contains(id)) format_.GetWeights(row, rows.Add(id, width_));
    return true;
  });
}

}  // namespace tensorkeep::ps
