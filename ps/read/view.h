#pragma once

#include <absl/functional/function_ref.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "checkpoint/store/manifest.h"
#include "core/placement.h"
#include "ps/table/local_tensor.h"
#include "search/search.h"

namespace tensorkeep::ps {

// A place in a scan, which goes through partitions in order, and through each by ascending id.
struct ScanCursor {
  int32_t partition = 0;
  std::optional<int64_t> after_id;
};

struct ScannedRows {
  std::vector<int64_t> ids;
  base::Bytes values;
  std::optional<ScanCursor> next;  // Empty at the table's end.
};

enum class Detail : uint8_t { kSpecs, kCounts, kDigests };  // Each includes those before it.

struct TensorSummary {
  TensorSpec spec;
  size_t blocks = 0;
  int64_t steps = 0;
  uint64_t digest = 0;
};

// Sets `rows` to those of a partition. Call it once for each, on any threads.
using RowSweep = std::function<absl::Status(int32_t partition, search::Rows& rows)>;

// One shard's part of one tensor, at one version. Arguments have been checked. Thread-safe.
class TensorView {
 public:
  virtual ~TensorView() = default;

  virtual const TensorSpec& spec() const = 0;

  // The float32 weights of each block in turn. A row that does not exist has its first value.
  virtual absl::StatusOr<base::Bytes> Read(std::span<const int64_t> ids) const = 0;
  virtual uint64_t StampOf(int64_t slice) const = 0;
  // Up to `limit` of a table's rows.
  virtual absl::StatusOr<ScannedRows> Scan(ScanCursor from, size_t limit) const = 0;
  // All of a table's rows. The sweep must not outlive this view.
  virtual RowSweep Sweep() const = 0;
  virtual absl::StatusOr<TensorSummary> Summarize(Detail detail) const = 0;
};

// One version of a shard's tensors, which stays as it is for as long as the view lives. It may be
// the live model, a checkpoint on disk, or a checkpoint that `tensorkeep serve` holds in memory.
class ModelView {
 public:
  virtual ~ModelView() = default;

  virtual Version version() const = 0;
  // Whether reading may wait for a disk, which TBB's threads must not.
  virtual bool is_on_disk() const = 0;

  // In order of name.
  virtual std::vector<std::string> Names() const = 0;
  // Without a `generation`, whichever tensor has the name. The result must not outlive this view.
  virtual absl::StatusOr<std::unique_ptr<TensorView>> Find(
      const std::string& name, std::optional<Generation> generation) const = 0;
  // The generations that a client needs for new pushes. Only the live model has any.
  virtual Generations LiveGenerations() const { return {}; }
  // Lets updates go on. Afterwards only the sweeps that have been made may be used.
  virtual void LetGo() {}
};

// A view whose tensors a checkpoint's manifest lists.
class CheckpointView : public ModelView {
 public:
  virtual const checkpoint::Manifest& manifest() const = 0;

  Version version() const final { return manifest().version; }
  std::vector<std::string> Names() const final;
  absl::StatusOr<std::unique_ptr<TensorView>> Find(
      const std::string& name, std::optional<Generation> generation) const final;

 private:
  // `index` is into the manifest's tensors.
  virtual std::unique_ptr<TensorView> TensorAt(size_t index) const = 0;
};

// TensorView::Scan for a table in memory. ids_of(partition) gives its ids in any order, or at least
// the first `limit` of them that come after the cursor.
absl::StatusOr<ScannedRows> ScanInMemory(const TensorView& table, ScanCursor from, size_t limit,
                                         absl::FunctionRef<std::vector<int64_t>(int32_t)> ids_of);

}  // namespace tensorkeep::ps
