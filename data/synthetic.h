#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::data {

struct SyntheticOptions {
  uint64_t train_records = 200'000;
  uint64_t test_records = 40'000;
  uint64_t seed = 1;
};

struct SyntheticFiles {
  std::string train;
  std::string test;
};

// Writes train.csv and test.csv in `folder`, which is made if need be: generated clicks whose
// planted signal has a linear part and a pairwise part. They train with default DataOptions.
absl::StatusOr<SyntheticFiles> WriteSyntheticClicks(const std::filesystem::path& folder,
                                                    const SyntheticOptions& options = {});

}  // namespace tensorkeep::data
