#include "ps/cache/lazy_start.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <functional>

#include "checkpoint/store/scrub.h"
#include "ps/cache/row_cache.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

using Reader = std::shared_ptr<const checkpoint::CheckpointReader>;

bool Fits(const Catalog& catalog, std::span<LocalTensor* const> tensors,
          const checkpoint::Manifest& manifest) {
  int64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (const auto* table = dynamic_cast<const Table*>(tensors[i]))
      bytes += manifest.tensors[i].blocks() / catalog.shard_count() * table->cache()->row_bytes();
  }
  return catalog.cache_budget()->IsUnderLimit(bytes);
}

bool MayServeUnread(const Catalog& catalog, const checkpoint::CheckpointReader& reader) {
  const checkpoint::Manifest& manifest = reader.manifest();
  // The manifest counts rows by saved shard.
  if (manifest.settings.shard_count != catalog.shard_count()) return false;
  // The first push may evict the oldest row, which only reading all of them can find.
  const auto is_bounded = [](const auto& saved) { return saved.spec.retention.is_set(); };
  if (std::ranges::any_of(manifest.tensors, is_bounded)) return false;
  // Only loading it all at once can turn to the mirror, or tell the user which versions are good.
  const checkpoint::CorruptNotes notes(reader.store());
  return std::ranges::none_of(manifest.shards[catalog.shard()].files,
                              [&](const checkpoint::SavedFile& file) { return notes.Has(file); });
}

// Damage that names no file may be in any.
void NoteDamage(const Reader& reader, int32_t shard, const absl::Status& damage) {
  const auto is_named = [&](const checkpoint::SavedFile& file) {
    return absl::StrContains(damage.message(), file.name);
  };
  const auto& files = reader->manifest().shards[shard].files;
  const bool names_any = std::ranges::any_of(files, is_named);
  for (const checkpoint::SavedFile& file : files) {
    if (!names_any || is_named(file)) checkpoint::NoteCorrupt(reader->store(), file);
  }
}

}  // namespace

bool StartFromCheckpoint(const Catalog& catalog, std::span<LocalTensor* const> tensors,
                         const Reader& reader) {
  const checkpoint::Manifest& manifest = reader->manifest();
  if (catalog.cache_budget() == nullptr || Fits(catalog, tensors, manifest)) return false;
  catalog.cache_budget()->NoteSpilled();
  if (!MayServeUnread(catalog, *reader)) return false;
  absl::StatusOr<checkpoint::CheckpointPin> pin = reader->Pin();
  if (!pin.ok()) return false;

  const std::shared_ptr<const checkpoint::FileLock> shared_pin = *std::move(pin);
  const int32_t shard = catalog.shard();
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t rows = manifest.tensors[i].blocks_per_shard[shard];
    if (!tensors[i]->spec().is_table() || rows == 0) continue;
    dynamic_cast<Table&>(*tensors[i])
        .cache()
        ->StartFrom({reader, shared_pin, tensors[i]->spec().name,
                     checkpoint::PartitionRange::OfShard(shard, catalog.shard_count()), rows,
                     std::bind_front(NoteDamage, reader, shard)});
  }
  return true;
}

}  // namespace tensorkeep::ps
