#include "serving/snapshot.h"

#include <utility>

#include "base/mutex.h"
#include "core/floats.h"
#include "core/hash.h"
#include "core/initializer.h"

namespace tensorkeep::serving {
namespace {

class ResidentTensorView final : public ps::TensorView {
 public:
  ResidentTensorView(const Snapshot& snapshot, size_t index)
      : saved_(snapshot.manifest.tensors[index]),
        tensor_(snapshot.tensors[index]),
        seed_(snapshot.manifest.settings.seed) {}

  const TensorSpec& spec() const override { return saved_.spec; }
  uint64_t StampOf(int64_t slice) const override { return tensor_.slices[slice]->stamp; }

  absl::StatusOr<base::Bytes> Read(std::span<const int64_t> ids) const override {
    if (tensor_.table) return ReadRows(ids).Share();
    base::Bytes weights;
    for (const int64_t id : ids) {
      const auto& slice = tensor_.slices[id];
      weights.Append(base::Bytes::Piece{std::as_bytes(std::span(slice->weights)), slice});
    }
    return weights;
  }

  absl::StatusOr<ps::ScannedRows> Scan(ps::ScanCursor from, size_t limit) const override {
    return ps::ScanInMemory(*this, from, limit, [&](int32_t partition) {
      return tensor_.table->IdsOf(tensor_.revision, partition);
    });
  }

  ps::RowSweep Sweep() const override {
    return [this](int32_t partition, search::Rows& rows) {
      tensor_.table->ReadPartition(tensor_.revision, partition, rows);
      return absl::OkStatus();
    };
  }

  absl::StatusOr<ps::TensorSummary> Summarize(ps::Detail detail) const override {
    return ps::TensorSummary{spec(), static_cast<size_t>(saved_.blocks()), saved_.step_count,
                             detail == ps::Detail::kDigests ? Digest() : 0};
  }

 private:
  FloatBuffer ReadRows(std::span<const int64_t> ids) const {
    FloatBuffer rows(ids.size() * spec().elements());
    tensor_.table->Read(tensor_.revision, ids, Initializer(spec(), seed_), rows.span());
    return rows;
  }

  uint64_t Digest() const {
    const uint64_t name_hash = HashText(spec().name);
    uint64_t digest = 0;
    for (int64_t id = 0; id < std::ssize(tensor_.slices); ++id) {
      digest += BlockDigest(name_hash, id, std::as_bytes(std::span(tensor_.slices[id]->weights)));
    }
    const size_t width = spec().elements();
    for (int32_t partition = 0; tensor_.table && partition < kPartitionCount; ++partition) {
      const std::vector<int64_t> ids = tensor_.table->IdsOf(tensor_.revision, partition);
      FloatBuffer rows = ReadRows(ids);
      for (size_t i = 0; i < ids.size(); ++i) {
        digest +=
            BlockDigest(name_hash, ids[i], std::as_bytes(rows.span().subspan(i * width, width)));
      }
    }
    return digest;
  }

  const checkpoint::SavedTensor& saved_;
  const Snapshot::Tensor& tensor_;
  const uint64_t seed_;
};

class ResidentView final : public ps::CheckpointView {
 public:
  ResidentView(const Snapshot& snapshot, base::ReaderHold in_use)
      : snapshot_(snapshot), in_use_(std::move(in_use)) {}

  const checkpoint::Manifest& manifest() const override { return snapshot_.manifest; }
  bool is_on_disk() const override { return false; }

 private:
  std::unique_ptr<ps::TensorView> TensorAt(size_t index) const override {
    return std::make_unique<ResidentTensorView>(snapshot_, index);
  }

  const Snapshot& snapshot_;
  const base::ReaderHold in_use_;
};

}  // namespace

std::unique_ptr<ps::CheckpointView> ViewOf(const Snapshot& snapshot, base::ReaderHold in_use) {
  return std::make_unique<ResidentView>(snapshot, std::move(in_use));
}

}  // namespace tensorkeep::serving
