// The part of Shard that reads it.
#include <algorithm>

#include "base/parallel.h"
#include "base/text.h"
#include "core/bags.h"
#include "core/floats.h"
#include "proto/framing.h"
#include "ps/shard.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

struct CheckedRead {
  SharedStore store;
  std::vector<int64_t> ids;
  std::span<const uint64_t> stamps;
  Precision precision;
  std::span<const uint32_t> bag_sizes;
  size_t bytes;
};

absl::StatusOr<std::vector<CheckedRead>> CheckReads(const Catalog& catalog,
                                                    std::span<const ReadBlocks> wanted) {
  std::vector<CheckedRead> reads;
  size_t bytes = 0;
  for (const ReadBlocks& blocks : wanted) {
    TK_ASSIGN_OR_RETURN(const SharedStore store, catalog.Find(blocks.tensor));
    if (blocks.generation && *blocks.generation < store->generation()) {
      return Catalog::DroppedError(blocks.tensor);
    }
    TK_ASSIGN_OR_RETURN(std::vector<int64_t> ids, catalog.CheckIds(*store, blocks.ids));
    TK_ASSIGN_OR_RETURN(const size_t own_bytes,
                        CheckRead(store->spec(), store->layout(), blocks, ids, bytes));
    bytes += own_bytes;
    reads.push_back(
        {store, std::move(ids), blocks.stamps, blocks.precision, blocks.bag_sizes, own_bytes});
  }
  return reads;
}

uint64_t RowsWanted(std::span<const CheckedRead> reads) {
  uint64_t rows = 0;
  for (const CheckedRead& read : reads) rows += read.store->spec().is_table() ? read.ids.size() : 0;
  return rows;
}

base::Bytes ReadValues(const TensorStore& store, std::span<const int64_t> ids,
                       const PreviousVersion* rewind) {
  FloatBuffer values(store.layout().TotalWidth(ids));
  store.Read(ids, values.span());
  if (rewind != nullptr) rewind->Rewind(store, ids, values.span());
  return std::move(values).Share();
}

ReadBlocks ReadChangedSlices(const CheckedRead& read, const PreviousVersion* rewind) {
  const auto& dense = dynamic_cast<const DenseTensor&>(*read.store);
  ReadBlocks result{.tensor = dense.spec().name};
  std::vector<int64_t> changed;
  for (size_t i = 0; i < read.ids.size(); ++i) {
    // Old weights go out under a stamp that no live slice has.
    const uint64_t stamp = rewind != nullptr ? DenseTensor::kOldStamp : dense.StampOf(read.ids[i]);
    if (rewind == nullptr && !read.stamps.empty() && read.stamps[i] == stamp) continue;
    changed.push_back(read.ids[i]);
    result.stamps.push_back(stamp);
  }
  result.values = ReadValues(dense, changed, rewind);
  result.ids = base::Bytes::Own(std::move(changed));
  return result;
}

// Reads and sums in runs of bags, whose rows stay in the cache.
base::Bytes ReadPooled(const CheckedRead& read, const PreviousVersion* rewind) {
  constexpr size_t kBagsInARun = 48;
  const size_t width = read.store->layout().width();
  std::vector<size_t> starts = {0};
  for (const uint32_t size : read.bag_sizes) starts.push_back(starts.back() + size);
  FloatBuffer sums(read.bag_sizes.size() * width);
  base::ParallelFor(read.bag_sizes.size(), kBagsInARun, [&](size_t begin, size_t end) {
    const auto ids = std::span(read.ids).subspan(starts[begin], starts[end] - starts[begin]);
    SumBags(ReadValues(*read.store, ids, rewind), width, read.bag_sizes.subspan(begin, end - begin),
            sums.span().subspan(begin * width, (end - begin) * width));
  });
  return std::move(sums).Share();
}

ReadBlocks ReadLive(const CheckedRead& read, const PreviousVersion* rewind) {
  const TensorSpec& spec = read.store->spec();
  if (!spec.is_table()) return ReadChangedSlices(read, rewind);
  if (!read.bag_sizes.empty()) return {.tensor = spec.name, .values = ReadPooled(read, rewind)};
  return {.tensor = spec.name, .values = ReadValues(*read.store, read.ids, rewind)};
}

absl::Status CheckHasRows(const TensorSpec& spec) {
  if (spec.is_table()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(base::Quote(spec.name), " is a dense tensor, so it has no rows to scan"));
}

// Rounds the float32 values of a result, as its read asks.
void PrepareForTransfer(const CheckedRead& read, ReadBlocks& result) {
  result.precision = read.precision;
  result.values = ToPrecision(std::move(result.values), read.precision);
}

// In async mode shards take pushes in different orders, so equal counts need not be the same
// pushes: only a checkpoint is a version.
bool MayBeLive(ReadAt at, Mode mode) {
  return at.kind == ReadAt::Kind::kMinimum || mode == Mode::kSync;
}

absl::StatusOr<PullResult> WithShare(absl::StatusOr<PullResult> result,
                                     const ReplyBudget::Share& share) {
  if (!result.ok()) return result;
  for (ReadBlocks& blocks : result->blocks) blocks.values = ReplyBudget::Tie(blocks.values, share);
  return result;
}

absl::StatusOr<ScanPage> WithShare(absl::StatusOr<ScanPage> page, const ReplyBudget::Share& share) {
  if (page.ok()) page->rows.values = ReplyBudget::Tie(page->rows.values, share);
  return page;
}

}  // namespace

std::optional<SavedVersion> Shard::SavedBeforeDrop(ReadAt at,
                                                   const base::Deadline& deadline) const {
  if (at.kind != ReadAt::Kind::kFixed || at.version > last_drop_ || !saved_versions_)
    return std::nullopt;
  absl::StatusOr<SavedVersion> saved = saved_versions_->Open(at.version, deadline);
  return saved.ok() ? std::optional(*std::move(saved)) : std::nullopt;
}

absl::StatusOr<Shard::Source> Shard::SourceFor(ReadAt at, bool can_rewind,
                                               const base::Deadline& deadline) const {
  if (!can_rewind) {
    if (auto saved = SavedBeforeDrop(at, deadline)) return Source(*std::move(saved));
  }
  std::string live;
  if (MayBeLive(at, settings_.mode)) {
    TK_ASSIGN_OR_RETURN(VersionGate::Hold hold, gate_.AwaitAndHold(at.version, deadline));
    const Version oldest = can_rewind && previous_ ? hold.version - 1 : hold.version;
    if (at.kind == ReadAt::Kind::kMinimum || at.version >= oldest) return Source(std::move(hold));
    live = absl::StrCat(
        "memory holds ",
        oldest < hold.version ? absl::StrCat("versions ", oldest, " and ") : "version ",
        hold.version);
  } else {
    live = absl::StrCat("in async mode the live state, now at version ", gate_.current(),
                        ", is read at a minimum version");
  }
  if (!saved_versions_) {
    return absl::NotFoundError(absl::StrCat("version ", at.version, " is not kept; ", live));
  }
  absl::StatusOr<SavedVersion> saved = saved_versions_->Open(at.version, deadline);
  if (absl::IsNotFound(saved.status())) {
    return absl::NotFoundError(absl::StrCat(saved.status().message(), "; ", live));
  }
  TK_RETURN_IF_ERROR(saved.status());
  return Source(*std::move(saved));
}

absl::StatusOr<ReplyBudget::Share> Shard::AwaitRoomToReply(size_t bytes, ReadAt at,
                                                           const base::Deadline& deadline) const {
  if (MayBeLive(at, settings_.mode)) TK_RETURN_IF_ERROR(gate_.Await(at.version, deadline));
  return replies_.Take(bytes, deadline);
}

checkpoint::CheckpointPin Shard::Pin(ReadAt at) const {
  if (at.kind != ReadAt::Kind::kFixed || !store_) return nullptr;
  absl::StatusOr<checkpoint::CheckpointPin> pin = store_->Pin(at.version);
  return pin.ok() ? *std::move(pin) : nullptr;  // The read itself reports what is wrong.
}

absl::StatusOr<PullResult> Shard::Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                       const base::Deadline& deadline) const {
  const absl::StatusOr<std::vector<CheckedRead>> checked = CheckReads(catalog_, wanted);
  size_t bytes = checked.ok() ? 0 : proto::kChunkBytes;  // Of a table that only a checkpoint has.
  if (checked.ok()) {
    for (const CheckedRead& read : *checked) bytes += read.bytes;
  } else if (at.kind != ReadAt::Kind::kFixed || at.version > last_drop_) {
    return checked.status();
  }
  TK_ASSIGN_OR_RETURN(const ReplyBudget::Share share, AwaitRoomToReply(bytes, at, deadline));
  // A pull that names a live generation goes on training, even if the step was saved before a drop.
  if (absl::IsNotFound(checked.status()) || (!wanted.empty() && !wanted.front().generation)) {
    if (const auto saved = SavedBeforeDrop(at, deadline))
      return WithShare(saved->Pull(wanted), share);
  }
  TK_RETURN_IF_ERROR(checked.status());
  const std::vector<CheckedRead>& reads = *checked;
  TK_ASSIGN_OR_RETURN(const Source source, SourceFor(at, /*can_rewind=*/true, deadline));
  meter_.CountPull(RowsWanted(reads));
  if (const auto* saved = std::get_if<SavedVersion>(&source)) {
    return WithShare(saved->Pull(wanted), share);
  }
  PullResult result{.version = at.version};
  for (const CheckedRead& read : reads) {
    if (read.store->dropped()) return Catalog::DroppedError(read.store->spec().name);
  }
  const Version live = std::get<VersionGate::Hold>(source).version;
  if (at.kind == ReadAt::Kind::kMinimum) result.version = live;
  const PreviousVersion* rewind = result.version < live ? &*previous_ : nullptr;
  result.blocks.resize(reads.size());
  base::ForEachTensor(reads.size(), bytes, [&](size_t i) {
    result.blocks[i] = ReadLive(reads[i], rewind);
    PrepareForTransfer(reads[i], result.blocks[i]);
  });
  return WithShare(std::move(result), share);
}

absl::StatusOr<ScanPage> Shard::Scan(const std::string& table, ScanCursor cursor, size_t max_rows,
                                     ReadAt at, const base::Deadline& deadline) const {
  if (cursor.partition < 0 || cursor.partition >= kPartitionCount) {
    return absl::InvalidArgumentError(absl::StrCat("there is no partition ", cursor.partition));
  }
  const size_t limit = std::max<size_t>(1, max_rows);
  TK_ASSIGN_OR_RETURN(const ReplyBudget::Share share,
                      AwaitRoomToReply(proto::kChunkBytes, at, deadline));
  TK_ASSIGN_OR_RETURN(const Source source, SourceFor(at, /*can_rewind=*/false, deadline));
  if (const auto* saved = std::get_if<SavedVersion>(&source)) {
    const checkpoint::Manifest& manifest = saved->reader().manifest();
    TK_ASSIGN_OR_RETURN(const size_t index, manifest.FindTensor(table));
    TK_RETURN_IF_ERROR(CheckHasRows(manifest.tensors[index].spec));
    return WithShare(saved->Scan(manifest.tensors[index].spec, cursor, limit), share);
  }
  TK_ASSIGN_OR_RETURN(const SharedStore store, catalog_.Find(table));
  TK_RETURN_IF_ERROR(CheckHasRows(store->spec()));
  ScanPage page{.version = std::get<VersionGate::Hold>(source).version,
                .rows = {.tensor = table},
                .next = cursor};
  std::vector<int64_t> ids = dynamic_cast<const Table&>(*store).NextIds(page.next, limit);
  page.rows.values = ReadValues(*store, ids, nullptr);
  page.rows.ids = base::Bytes::Own(std::move(ids));
  return WithShare(std::move(page), share);
}

absl::StatusOr<ShardDescription> Shard::Describe(const std::string& tensor, Detail detail,
                                                 ReadAt at, const base::Deadline& deadline) const {
  TK_ASSIGN_OR_RETURN(const Source source, SourceFor(at, /*can_rewind=*/false, deadline));
  if (const auto* saved = std::get_if<SavedVersion>(&source))
    return saved->Describe(tensor, detail);
  std::vector<SharedStore> stores;
  if (tensor.empty()) {
    stores = catalog_.All();
  } else {
    TK_ASSIGN_OR_RETURN(stores.emplace_back(), catalog_.Find(tensor));
  }
  ShardDescription description{.version = std::get<VersionGate::Hold>(source).version};
  if (tensor.empty()) description.generations = catalog_.generations();
  for (const SharedStore& store : stores) {
    description.tensors.push_back({store->spec(), store->block_count(), store->step_count(),
                                   detail == Detail::kDigests ? store->Digest() : 0});
  }
  return description;
}

ShardStats Shard::Stats() const {
  ShardStats stats = meter_.Read();
  stats.version = gate_.current();
  stats.memory_budget = memory_.bytes();
  if (settings_.mode == Mode::kSync) stats.staleness.reset();
  if (log_) stats.log = {.bytes = log_->needed_bytes(), .limit = log_limit_};
  return stats;
}

}  // namespace tensorkeep::ps
