#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorkeep/status.h"

// Which arrays go in which safetensors file, and the JSON that says so. No I/O.
namespace tensorkeep::checkpoint {

// One array in a file: all of it, or a run of its rows.
struct ExportArray {
  // In the order of a file's bytes. The int64s come first, so that everything is aligned.
  enum class Kind : uint8_t { kIds, kDeletedIds, kWeight, kDense };

  bool holds_ids() const { return kind == Kind::kIds || kind == Kind::kDeletedIds; }
  std::string key() const;
  uint64_t size() const;

  Kind kind = Kind::kDense;
  std::string tensor;
  std::vector<int64_t> shape;
  int64_t first_row = 0;
};

using ExportArrays = std::vector<ExportArray>;
using ExportMetadata = std::map<std::string, std::string>;

// Lays out `groups`, each a dense tensor or arrays of equally many rows that are cut alike. Only a
// file with nothing but one dense tensor may pass the limit.
absl::StatusOr<std::vector<ExportArrays>> PlanFiles(std::span<const ExportArrays> groups,
                                                    const ExportMetadata& metadata,
                                                    std::optional<uint64_t> max_file_size);

// All of a file that comes before its arrays' bytes.
std::string EncodeHeader(const ExportArrays& arrays, const ExportMetadata& metadata);

std::string EncodeIndex(std::span<const ExportArrays> files, std::span<const std::string> names,
                        const ExportMetadata& metadata);

}  // namespace tensorkeep::checkpoint
