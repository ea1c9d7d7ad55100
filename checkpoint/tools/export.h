#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

struct ExportOptions {
  std::filesystem::path output;      // FILE.safetensors, in a folder that exists.
  std::vector<std::string> tensors;  // Empty: all.
  std::optional<Version> since;      // Only the weights that differ from this version's.
  // If the export is larger, it becomes numbered parts and `output` + ".index.json". Tables are cut
  // between rows. A dense tensor is never cut: one that is larger gets a part to itself.
  std::optional<uint64_t> max_file_size;
};

struct ExportedFile {
  std::filesystem::path path;
  uint64_t size = 0;
};

struct ExportedTensor {
  std::string name;
  bool is_table = false;
  int64_t rows = 0;
  int64_t deleted_rows = 0;
};

struct ExportResult {
  std::vector<ExportedFile> files;
  std::optional<std::filesystem::path> index;  // If there are several files.
  std::vector<ExportedTensor> tensors;
  std::vector<std::string> dropped;  // The tensors that only the `since` version has.
};

// Refuses, with INVALID_ARGUMENT, an output that cannot be written. For failing before a long job.
absl::Status CheckExportOutput(FileSystem& fs, const std::filesystem::path& output);

// Writes a version's weights to safetensors, in bounded memory, pinning what it reads. Files get
// their names only once all are whole, and an error leaves none behind.
absl::StatusOr<ExportResult> ExportCheckpoint(const CheckpointStore& store, Version version,
                                              const ExportOptions& options,
                                              const ReadProgress& progress = {});

}  // namespace tensorkeep::checkpoint
