#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tensorkeep/client.h"

namespace tensorkeep::python {

// Turns a visit of the model into chunks that are asked for one by one, as an iterator needs. The
// visit runs on a thread of its own, one chunk ahead. Thread-safe.
class ModelStream {
 public:
  struct Chunk {
    TensorSpec spec;
    Version version = 0;
    std::vector<int64_t> ids;
    size_t offset = 0;
    std::vector<float> values;
  };
  using Visit = std::function<absl::Status(const ModelVisitor&)>;

  // The visit is cancelled once `abandoned` says so, or the stream is destroyed.
  ModelStream(Visit visit, std::function<bool()> abandoned);

  // Nothing at the end. Heeds an rpc::Interruption, after which it may be called again.
  absl::StatusOr<std::optional<Chunk>> Next();

 private:
  absl::Status Offer(const ModelChunk& chunk, const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Chunk> offered_;
  std::optional<absl::Status> outcome_;
  std::jthread visitor_;
};

}  // namespace tensorkeep::python
