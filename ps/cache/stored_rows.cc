#include "ps/cache/stored_rows.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/text.h"

namespace tensorkeep::ps {
namespace {

// Turns what a database or a checkpoint holds, which is not aligned, into a row.
class RowBuffer {
 public:
  explicit RowBuffer(RowFormat format)
      : format_(format),
        block_(format.block_floats()),
        row_(format.row_floats() + RowNote::kFloats) {}

  const float* OfValue(std::string_view value) {
    value.copy(reinterpret_cast<char*>(row_.data()), row_.size() * sizeof(float));
    return row_.data();
  }

  const float* OfBlock(checkpoint::BlockBytes bytes) {
    std::memcpy(block_.data(), bytes.data(), bytes.size());
    format_.SetBlock(row_.data(), block_.data());
    std::ranges::fill(std::span(row_).last(RowNote::kFloats), 0.0F);
    return row_.data();
  }

 private:
  const RowFormat format_;
  std::vector<float> block_;
  std::vector<float> row_;
};

std::string_view ValueOf(const float* row, size_t floats) {
  return {reinterpret_cast<const char*>(row), floats * sizeof(float)};
}

absl::Status OfBase(const absl::Status& status, const BaseTable& base) {
  if (absl::IsDataLoss(status)) base.on_damage();
  return WithContext(status, "filling it from the checkpoint");
}

// A partition's changes since the checkpoint, by ascending id. An empty value is a deletion.
struct Changes {
  std::vector<int64_t> ids;
  std::vector<std::string> values;
};

absl::StatusOr<Changes> ReadChanges(const spill::Database& database,
                                    const spill::Database::Snapshot& at, spill::Space space,
                                    int32_t partition) {
  Changes changes;
  TK_RETURN_IF_ERROR(
      database.Scan(at, space, partition, 0, [&](int64_t id, std::string_view value) {
        changes.ids.push_back(id);
        changes.values.emplace_back(value);
      }));
  return changes;
}

}  // namespace

void StoredRows::StartFrom(BaseTable base) {
  space_ = disk_.NewLastSpace();
  const base::MutexLock lock(mutex_);
  copied_until_ = base.partitions.begin;
  base_ = std::make_shared<const BaseTable>(std::move(base));
  disk_.RunInBackground([self = shared_from_this(), from = base_](const std::stop_token& stop) {
    return self->Copy(*from, stop);
  });
}

void StoredRows::Drop() {
  dropped_ = true;
  disk_.RunInBackground([self = shared_from_this()](const std::stop_token& /*stop*/) {
    self->disk_.AwaitWrites();
    {
      const base::MutexLock lock(self->mutex_);
      self->base_.reset();
    }
    return self->disk_.database().Clear(self->space_);
  });
}

absl::Status StoredRows::Copy(const BaseTable& base, const std::stop_token& stop) {
  int64_t rows = 0;
  int32_t next = base.partitions.begin;
  while (next < base.partitions.end && !dropped_) {
    spill::Database::Loader file(disk_.database(), space_);
    const int32_t first = next;
    for (; next < base.partitions.end && !file.is_full(); ++next) {
      if (stop.stop_requested()) return absl::OkStatus();
      absl::Status added;
      TK_RETURN_IF_ERROR(ScanBase(base, next, [&](int64_t id, const float* row) {
        if (added.ok()) added = file.Add(id, ValueOf(row, floats()));
        ++rows;
      }));
      TK_RETURN_IF_ERROR(added);
    }
    TK_RETURN_IF_ERROR(file.Finish());
    if (next == base.partitions.end && rows != base.rows) {
      return OfBase(absl::DataLossError(absl::StrCat(base::Quote(base.name), " has ", rows,
                                                     " rows, and should have ", base.rows)),
                    base);
    }
    disk_.Write(0, [self = shared_from_this(), first, next] {
      return self->FoldChanges({first, next});
    });
  }
  disk_.AwaitWrites();
  return disk_.database().Clear(changes_);
}

absl::Status StoredRows::FoldChanges(checkpoint::PartitionRange copied) {
  for (int32_t partition = copied.begin; partition < copied.end; ++partition) {
    TK_ASSIGN_OR_RETURN(const Changes changes,
                        ReadChanges(disk_.database(), nullptr, changes_, partition));
    TK_RETURN_IF_ERROR(disk_.database().Write(
        changes.ids, [this](int64_t) { return space_; },
        [&](size_t i) {
          const std::string_view value = changes.values[i];
          return value.empty() ? std::nullopt : std::optional(value);
        }));
  }
  const base::MutexLock lock(mutex_);
  const bool is_whole = copied.end == base_->partitions.end;
  copied_until_ = is_whole ? kPartitionCount : copied.end;
  if (is_whole) base_.reset();
  return absl::OkStatus();
}

StoredRows::View StoredRows::TakeView() const {
  const base::MutexLock lock(mutex_);
  return {disk_.database().TakeSnapshot(), copied_until_, base_};
}

absl::Status StoredRows::Write(std::span<const int64_t> ids, std::span<const float* const> rows) {
  const auto is_copied = [this](int64_t id) {
    return checkpoint::PartitionOfRow(id) < copied_until_;
  };
  return disk_.database().Write(
      ids, [&](int64_t id) { return is_copied(id) ? space_ : changes_; },
      [&](size_t i) -> std::optional<std::string_view> {
        if (rows[i] != nullptr) return ValueOf(rows[i], floats());
        return is_copied(ids[i]) ? std::nullopt : std::optional(std::string_view(""));
      });
}

absl::Status StoredRows::Get(std::span<const int64_t> ids,
                             absl::FunctionRef<void(size_t, const float*)> found) const {
  const View view = copied_until_ == kPartitionCount ? View() : TakeView();
  const spill::Database& database = disk_.database();
  RowBuffer buffer(format_);
  const size_t copied = std::ranges::count_if(
      ids, [&](int64_t id) { return checkpoint::PartitionOfRow(id) < view.copied_until; });
  TK_RETURN_IF_ERROR(
      database.Get(view.snapshot, space_, ids.first(copied),
                   [&](size_t i, std::string_view value) { found(i, buffer.OfValue(value)); }));
  if (copied == ids.size() || !view.base) return absl::OkStatus();

  const std::span<const int64_t> rest = ids.subspan(copied);
  std::vector<bool> changed(rest.size());
  TK_RETURN_IF_ERROR(
      database.Get(view.snapshot, changes_, rest, [&](size_t i, std::string_view value) {
        changed[i] = true;
        if (!value.empty()) found(copied + i, buffer.OfValue(value));
      }));
  return OfBase(view.base->reader->Lookup(view.base->name, rest,
                                          [&](size_t i, checkpoint::BlockBytes bytes) {
                                            if (!changed[i])
                                              found(copied + i, buffer.OfBlock(bytes));
                                          }),
                *view.base);
}

absl::Status StoredRows::ScanBase(const BaseTable& base, int32_t partition, Visitor visit) const {
  RowBuffer buffer(format_);
  return OfBase(base.reader->VisitFrom(base.name, partition, checkpoint::kFirstId,
                                       [&](int64_t id, checkpoint::BlockBytes bytes) {
                                         visit(id, buffer.OfBlock(bytes));
                                         return true;
                                       }),
                base);
}

absl::Status StoredRows::Scan(const View& view, int32_t partition, Visitor visit) const {
  if (partition < view.copied_until) return ScanWritten(view, partition, 0, visit);
  TK_ASSIGN_OR_RETURN(const Changes changes,
                      ReadChanges(disk_.database(), view.snapshot, changes_, partition));
  RowBuffer buffer(format_);
  size_t next = 0;
  const auto visit_changes_through = [&](int64_t last) {
    for (; next < changes.ids.size() && changes.ids[next] <= last; ++next) {
      if (!changes.values[next].empty())
        visit(changes.ids[next], buffer.OfValue(changes.values[next]));
    }
  };
  TK_RETURN_IF_ERROR(ScanBase(*view.base, partition, [&](int64_t id, const float* row) {
    visit_changes_through(id);
    if (next == 0 || changes.ids[next - 1] != id) visit(id, row);
  }));
  visit_changes_through(INT64_MAX);
  return absl::OkStatus();
}

absl::Status StoredRows::ScanWritten(const View& view, int32_t partition, uint64_t after_file,
                                     Visitor visit) const {
  RowBuffer buffer(format_);
  return disk_.database().Scan(view.snapshot, partition < view.copied_until ? space_ : changes_,
                               partition, after_file, [&](int64_t id, std::string_view value) {
                                 if (!value.empty()) visit(id, buffer.OfValue(value));
                               });
}

}  // namespace tensorkeep::ps
