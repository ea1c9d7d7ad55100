#include "checkpoint/tools/digest.h"

#include <vector>

#include "checkpoint/store/verify.h"
#include "checkpoint/tools/walk.h"
#include "core/hash.h"

namespace tensorkeep::checkpoint {
namespace {

absl::StatusOr<std::string> Digest(const CheckpointReader& reader, ReadMeter& meter) {
  std::vector<uint64_t> name_hashes;
  std::vector<BlockLayout> layouts;
  for (const SavedTensor& tensor : reader.manifest().tensors) {
    name_hashes.push_back(HashText(tensor.spec.name));
    layouts.emplace_back(tensor.spec);
  }
  uint64_t sum = 0;
  const auto add = [&](const StoredBlock& block) {
    if (!IsInternalTensor(reader.manifest().tensors[block.tensor].spec.name)) {
      sum += BlockDigest(name_hashes[block.tensor], block.id,
                         WeightsOf(layouts[block.tensor], block.id, block.bytes));
    }
    return meter.Add(block.bytes.size());
  };
  TK_ASSIGN_OR_RETURN(const BlockCounts counts, reader.Visit(PartitionRange::All(), add));
  TK_RETURN_IF_ERROR(reader.CheckCounts(counts));
  TK_RETURN_IF_ERROR(meter.Finish());
  return FormatDigest(sum);
}

}  // namespace

absl::StatusOr<std::string> DigestCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress) {
  TK_ASSIGN_OR_RETURN(const PinnedReader source, PinnedReader::Open(store, version));
  ReadMeter meter(progress, BlockBytesOf(source.manifest()));
  return Digest(*source.reader, meter);
}

absl::StatusOr<std::string> VerifyCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress) {
  TK_ASSIGN_OR_RETURN(const PinnedReader source, PinnedReader::Open(store, version));
  ReadMeter meter(progress, source.manifest().size() + BlockBytesOf(source.manifest()));
  absl::Status reported;
  TK_RETURN_IF_ERROR(
      VerifyFiles(store, version, [&](uint64_t bytes) { reported.Update(meter.Add(bytes)); }));
  TK_RETURN_IF_ERROR(reported);
  return Digest(*source.reader, meter);
}

}  // namespace tensorkeep::checkpoint
