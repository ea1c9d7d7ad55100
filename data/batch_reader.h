#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "data/encode/encoding.h"
#include "data/encode/minibatch.h"
#include "data/read/record_index.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Reads and encodes the minibatches that a Dataset has cut. For one thread at a time.
class BatchReader {
 public:
  // `source` is from Dataset::SerializeSource(). Only a bounded number of files stay open. Packed
  // ones are unpacked now, unless the Dataset is alive on this machine and lends its copy.
  static absl::StatusOr<BatchReader> Open(std::string_view source, const Encoding& encoding);

  BatchReader(BatchReader&&) noexcept;
  BatchReader& operator=(BatchReader&&) noexcept;
  ~BatchReader();

  // Reads no byte outside `ranges`. FAILED_PRECONDITION if a file has changed since the scan.
  absl::StatusOr<Minibatch> Read(std::span<const ByteRange> ranges);

 private:
  class Impl;
  explicit BatchReader(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace tensorkeep::data
