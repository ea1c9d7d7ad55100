#include "ps/cache/stored_rows.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "base/text.h"

namespace tensorkeep::ps {
namespace {

using spill::Key;

// Turns what a file or a checkpoint holds, which is not aligned, into a row.
class RowBuffer {
 public:
  explicit RowBuffer(RowFormat format)
      : format_(format),
        block_(format.block_floats()),
        row_(format.row_floats() + RowNote::kFloats) {}

  const float* OfValue(const void* value) {
    std::memcpy(row_.data(), value, row_.size() * sizeof(float));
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

absl::Status OfBase(const absl::Status& status, const BaseTable& base) {
  if (absl::IsDataLoss(status)) base.on_damage(status);
  return WithContext(status, "filling it from the checkpoint");
}

// Ids and their values, of which a null one is a deletion.
struct Writes {
  void Add(int64_t id, const void* value) {
    ids.push_back(id);
    values.push_back(value);
  }

  std::vector<int64_t> ids;
  std::vector<const void*> values;
  std::deque<std::string> owned;
};

// By ascending id.
absl::StatusOr<Writes> ReadChanges(const spill::RowFile& changes, spill::Key from,
                                   const spill::RowFile::Snapshot* at, size_t value_bytes) {
  Writes writes;
  TK_RETURN_IF_ERROR(changes.Scan(from, at, nullptr, [&](int64_t id, const char* value) {
    writes.Add(id,
               value == nullptr ? nullptr : writes.owned.emplace_back(value, value_bytes).data());
    return true;
  }));
  return writes;
}

}  // namespace

void StoredRows::StartFrom(BaseTable base) {
  const int32_t begin = base.partitions.begin;
  // NOLINTNEXTLINE(modernize-make-shared): it takes no braced list, and a RowFile cannot move.
  const std::shared_ptr<Copying> copying(new Copying{
      std::move(base), {disk_.volume(), floats() * sizeof(float), /*keeps_deletions=*/true}});
  const base::MutexLock lock(mutex_);
  layout_ = {copying, begin};
  disk_.RunInBackground([self = shared_from_this(), copying](const std::stop_token& stop) {
    return self->Copy(copying->base, stop);
  });
}

StoredRows::Layout StoredRows::layout() const {
  const base::MutexLock lock(mutex_);
  return layout_;
}

absl::Status StoredRows::Copy(const BaseTable& base, const std::stop_token& stop) {
  constexpr int64_t kBytesAtATime = 16 << 20;
  int64_t rows = 0;
  for (int32_t next = base.partitions.begin; next < base.partitions.end;) {
    spill::RowFile::Loader loader(file_, Key::StartOf(next));
    const int32_t first = next;
    const int64_t enough =
        rows + 1 + (kBytesAtATime / static_cast<int64_t>(floats() * sizeof(float)));
    for (; next < base.partitions.end && rows < enough; ++next) {
      if (stop.stop_requested() || dropped_) return absl::OkStatus();
      absl::Status added;
      TK_RETURN_IF_ERROR(ScanBase(base, Key::StartOf(next), [&](int64_t id, const float* row) {
        ++rows;
        added = loader.Add({next, id}, row);
        return added.ok();
      }));
      TK_RETURN_IF_ERROR(added);
    }
    TK_RETURN_IF_ERROR(loader.Finish(Key::StartOf(next)));
    if (next == base.partitions.end && rows != base.rows) {
      return OfBase(absl::DataLossError(absl::StrCat(base::Quote(base.name), " has ", rows,
                                                     " rows, and should have ", base.rows)),
                    base);
    }
    disk_.Write(0, [self = shared_from_this(), first, next] {
      return self->FoldChanges({first, next});
    });
  }
  return absl::OkStatus();
}

absl::Status StoredRows::FoldChanges(checkpoint::PartitionRange copied) {
  const std::shared_ptr<const Copying> copying = layout().copying;
  for (int32_t partition = copied.begin; partition < copied.end; ++partition) {
    TK_ASSIGN_OR_RETURN(const Writes changes, ReadChanges(copying->changes, Key::StartOf(partition),
                                                          nullptr, floats() * sizeof(float)));
    TK_RETURN_IF_ERROR(file_.Write(changes.ids, changes.values));
  }
  const base::MutexLock lock(mutex_);
  layout_.copied_until = copied.end;
  if (copied.end == copying->base.partitions.end) layout_.copying.reset();
  return absl::OkStatus();
}

StoredRows::Snapshot StoredRows::TakeSnapshot() const {
  Snapshot snapshot = {layout(), file_.TakeSnapshot()};
  if (snapshot.layout.copying) snapshot.changes = snapshot.layout.copying->changes.TakeSnapshot();
  return snapshot;
}

absl::Status StoredRows::Write(std::span<const int64_t> ids, std::span<const float* const> rows) {
  const Layout now = layout();
  Writes copied;
  Writes others;
  for (size_t i = 0; i < ids.size(); ++i) {
    (now.IsCopied(checkpoint::PartitionOfRow(ids[i])) ? copied : others).Add(ids[i], rows[i]);
  }
  TK_RETURN_IF_ERROR(file_.Write(copied.ids, copied.values));
  return now.copying ? now.copying->changes.Write(others.ids, others.values) : absl::OkStatus();
}

absl::Status StoredRows::Get(std::span<const int64_t> ids,
                             absl::FunctionRef<void(size_t, const float*)> found) const {
  const Layout now = layout();
  RowBuffer buffer(format_);
  const size_t copied = std::ranges::count_if(
      ids, [&](int64_t id) { return now.IsCopied(checkpoint::PartitionOfRow(id)); });
  TK_RETURN_IF_ERROR(file_.Get(
      ids.first(copied), [&](size_t i, const char* value) { found(i, buffer.OfValue(value)); }));
  if (copied == ids.size()) return absl::OkStatus();

  const std::span<const int64_t> rest = ids.subspan(copied);
  std::vector<bool> changed(rest.size());
  TK_RETURN_IF_ERROR(now.copying->changes.Get(rest, [&](size_t i, const char* value) {
    changed[i] = true;
    if (value != nullptr) found(copied + i, buffer.OfValue(value));
  }));
  const BaseTable& base = now.copying->base;
  return OfBase(base.reader->Lookup(base.name, rest,
                                    [&](size_t i, checkpoint::BlockBytes bytes) {
                                      if (!changed[i]) found(copied + i, buffer.OfBlock(bytes));
                                    }),
                base);
}

absl::Status StoredRows::ScanBase(const BaseTable& base, Key from, Visitor visit) const {
  RowBuffer buffer(format_);
  const auto take = [&](int64_t id, checkpoint::BlockBytes bytes) {
    return visit(id, buffer.OfBlock(bytes));
  };
  return OfBase(base.reader->VisitFrom(base.name, from.partition, from.id, take), base);
}

absl::Status StoredRows::Scan(Key from, const Snapshot* at, const spill::RowFile::Mark* since,
                              Visitor visit) const {
  const Layout then = at != nullptr ? at->layout : layout();
  RowBuffer buffer(format_);
  if (then.IsCopied(from.partition)) {
    return file_.Scan(
        from, at != nullptr ? &at->rows : nullptr, since,
        [&](int64_t id, const char* value) { return visit(id, buffer.OfValue(value)); });
  }
  TK_ASSIGN_OR_RETURN(const Writes changes, ReadChanges(then.copying->changes, from,
                                                        at != nullptr ? &at->changes : nullptr,
                                                        floats() * sizeof(float)));
  size_t next = 0;
  bool more = true;
  const auto visit_changes_through = [&](int64_t last) {
    for (; more && next < changes.ids.size() && changes.ids[next] <= last; ++next) {
      if (changes.values[next] != nullptr)
        more = visit(changes.ids[next], buffer.OfValue(changes.values[next]));
    }
  };
  // The checkpoint is older than any snapshot.
  if (since == nullptr) {
    TK_RETURN_IF_ERROR(ScanBase(then.copying->base, from, [&](int64_t id, const float* row) {
      visit_changes_through(id);
      if (more && (next == 0 || changes.ids[next - 1] != id)) more = visit(id, row);
      return more;
    }));
  }
  visit_changes_through(INT64_MAX);
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
