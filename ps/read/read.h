#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/time.h"
#include "checkpoint/store/store.h"
#include "ps/memory/reply_budget.h"
#include "ps/read/view.h"

// The one read path. Each read opens a single version, checks the request against it, and reads it.
// No argument is trusted.
namespace tensorkeep::ps {

// Rows or slices of one tensor: what a pull asks for, or what it gets.
struct ReadBlocks {
  std::string tensor;
  base::Bytes ids;               // int64. Left out of a pull's result for a table.
  std::vector<uint64_t> stamps;  // Dense only. A slice whose stamp is current is not returned.
  base::Bytes values;            // In a result.
  Precision precision = Precision::kFloat32;
  std::vector<uint32_t> bag_sizes;       // Unless empty, the result has the sum of each bag of ids.
  std::optional<Generation> generation;  // Empty: whichever has the name.
};

struct PullResult {
  Version version = 0;
  std::vector<ReadBlocks> blocks;
};

struct ScanPage {
  Version version = 0;
  ReadBlocks rows;
  std::optional<ScanCursor> next;
};

struct ShardDescription {
  Version version = 0;
  std::vector<TensorSummary> tensors;
  Generations generations;  // Of a live version, if all tensors are described.
};

// Chooses the version that a read gets. A shard and `tensorkeep serve` each have one.
class VersionSource {
 public:
  // A training pull names the generations that are live. Other pulls take what the version has.
  enum class Purpose : uint8_t { kTrainingPull, kPull, kSearch, kScan, kDescribe };

  // Checks a request against a view's specs, and returns about how many bytes its reply takes.
  using Check = absl::FunctionRef<absl::StatusOr<size_t>(const ModelView&)>;

  struct Opened {
    std::unique_ptr<ModelView> view;
    ReplyBudget::Share share;  // The memory that the reply may take. May be null.
  };

  virtual ~VersionSource() = default;

  // Starts to bring the rows that a pull asks for into memory. A pull `waits` for them, and a look
  // ahead does not. Returns whether there is a disk to read from. It passes over a bad request.
  virtual bool FetchColdRows(std::span<const ReadBlocks> /*wanted*/, ReadAt /*at*/,
                             bool /*waits*/) {
    return false;
  }

  virtual int32_t shard() const = 0;
  virtual int32_t shard_count() const = 0;

  // Waits for the version that `at` names. It may `check` the request first, so that a bad one
  // waits for nothing and a good one takes no lock for its checks.
  virtual absl::StatusOr<Opened> Open(ReadAt at, Purpose purpose, Check check,
                                      const base::Deadline& deadline) = 0;
  // Keeps the checkpoint of `at` between a call's reads. Null if there is none to keep.
  virtual checkpoint::CheckpointPin Pin(ReadAt at) = 0;
  virtual void CountPull(uint64_t rows) = 0;
};

absl::StatusOr<PullResult> Pull(VersionSource& source, std::span<const ReadBlocks> wanted,
                                ReadAt at, const base::Deadline& deadline);

absl::StatusOr<ScanPage> Scan(VersionSource& source, const std::string& table, ScanCursor cursor,
                              size_t max_rows, ReadAt at, const base::Deadline& deadline);

// Holds no update up, and gives the one version that it has opened.
absl::StatusOr<SearchResult> Search(VersionSource& source, const std::string& table,
                                    std::optional<Generation> generation, const SearchQuery& query,
                                    ReadAt at, const base::Deadline& deadline);

// An empty name means all tensors.
absl::StatusOr<ShardDescription> Describe(VersionSource& source, const std::string& tensor,
                                          Detail detail, ReadAt at, const base::Deadline& deadline);

}  // namespace tensorkeep::ps
