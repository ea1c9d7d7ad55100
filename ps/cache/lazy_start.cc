#include "ps/cache/lazy_start.h"

#include <absl/strings/str_cat.h>

#include <filesystem>
#include <fstream>
#include <system_error>

#include "ps/cache/row_cache.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

// Left by a process that found the checkpoint damaged. Only loading it all at once can turn to the
// mirror, or tell the user which versions are good.
std::filesystem::path DamageMark(const Catalog& catalog, const checkpoint::Manifest& manifest) {
  return catalog.cache_budget()->disk().directory() /
         absl::StrCat("tensorkeep-damaged-", absl::Hex(manifest.job_id), "-", manifest.version, "-",
                      catalog.shard());
}

}  // namespace

bool StartFromCheckpoint(const Catalog& catalog, std::span<LocalTensor* const> tensors,
                         const std::shared_ptr<const checkpoint::CheckpointReader>& reader) {
  const checkpoint::Manifest& manifest = reader->manifest();
  // The manifest counts rows by saved shard.
  if (catalog.cache_budget() == nullptr || manifest.settings.shard_count != catalog.shard_count()) {
    return false;
  }
  const auto rows_of = [&](size_t i) {
    return manifest.tensors[i].blocks_per_shard[catalog.shard()];
  };
  uint64_t bytes = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    // The first push may evict the oldest row, which only reading all of them can find.
    if (tensors[i]->spec().retention.is_set()) return false;
    if (const auto* table = dynamic_cast<const Table*>(tensors[i]))
      bytes += rows_of(i) * table->cache()->row_bytes();
  }
  const std::filesystem::path mark = DamageMark(catalog, manifest);
  std::error_code absent;
  if (catalog.cache_budget()->IsUnderLimit(bytes) || std::filesystem::remove(mark, absent))
    return false;
  absl::StatusOr<checkpoint::CheckpointPin> pin = reader->Pin();
  if (!pin.ok()) return false;

  const std::shared_ptr<const checkpoint::FileLock> shared_pin = *std::move(pin);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i]->spec().is_table() || rows_of(i) == 0) continue;
    dynamic_cast<Table&>(*tensors[i])
        .cache()
        ->StartFrom({reader, shared_pin, tensors[i]->spec().name,
                     checkpoint::PartitionRange::OfShard(catalog.shard(), catalog.shard_count()),
                     rows_of(i), [mark] { std::ofstream{mark}; }});
  }
  return true;
}

}  // namespace tensorkeep::ps
