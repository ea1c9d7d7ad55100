#pragma once

#include <functional>
#include <optional>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "tensorkeep/client.h"

namespace tensorkeep::python {

// Turns a visit of the model into chunks that are asked for one by one, as an iterator needs. The
// visit runs on a thread of its own, one chunk ahead. Thread-safe.
class ModelReader {
 public:
  struct Chunk {
    TensorSpec spec;
    Version version = 0;
    std::vector<int64_t> ids;
    size_t offset = 0;
    std::vector<float> values;
  };
  using Visit = std::function<absl::Status(const ModelVisitor&)>;

  // The visit is cancelled once `abandoned` says so, or the reader is destroyed.
  ModelReader(Visit visit, std::function<bool()> abandoned);

  // Waits for the next chunk, and returns nothing at the end. An rpc::Interruption cancels the
  // wait, after which this may be called again.
  absl::StatusOr<std::optional<Chunk>> Next();

 private:
  absl::Status Offer(const ModelChunk& chunk, const std::stop_token& stop);

  base::Mutex mutex_;
  base::CondVar changed_;
  std::optional<Chunk> offered_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);  // Set when the visit ends.

  std::jthread visitor_;  // Last, so that it stops before the members that it uses go.
};

}  // namespace tensorkeep::python
