#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/read_options.h"
#include "data/dataset.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// What reading all of a followed file has shown.
struct Inspection {
  int64_t records = 0;
  std::optional<data::Dataset> data;  // For a built-in model.
};

// Checks a file's records and counts them. `encoding` is empty for a script.
using Inspector = std::function<absl::StatusOr<Inspection>(
    const std::string& path, const std::string& encoding, const std::stop_token& stop)>;

// For a built-in model. The data set's encoding may have columns that `encoding` still awaits.
Inspector ScanningInspector(int32_t batch_size, ReadOptions read);

// Waits for the first file that an encoding can be learnt from. `say` gets what the user is to know
// meanwhile, and `scan.progress` ends the wait.
absl::StatusOr<data::Encoding> LearnFromFirstFile(
    const std::vector<std::string>& patterns, const data::DataOptions& options,
    const data::ScanOptions& scan, const std::function<void(const std::string&)>& say);

}  // namespace tensorkeep::master
