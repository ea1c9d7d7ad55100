#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/file_system.h"
#include "checkpoint/tools/export.h"

namespace tensorkeep::checkpoint {

// The files of one export, which have temporary names until all are whole. Destruction removes
// whatever was not published.
class ExportFiles {
 public:
  ExportFiles(FileSystem& fs, std::filesystem::path output) : fs_(fs), output_(std::move(output)) {}
  ExportFiles(const ExportFiles&) = delete;
  ExportFiles& operator=(const ExportFiles&) = delete;
  ~ExportFiles();

  std::filesystem::path PartPath(size_t part, size_t parts) const;
  std::filesystem::path IndexPath() const { return output_.string() + ".index.json"; }

  // A temporary name beside the output. Destruction removes its file.
  std::filesystem::path NewScratch();
  // Starts the file that will be `path`. This object owns it, and the caller syncs and closes it.
  absl::StatusOr<DraftFile*> Create(const std::filesystem::path& path);

  // Renames the files in the order of their creation, replacing an earlier export.
  absl::Status Publish();

 private:
  std::filesystem::path NewTemporaryName();

  FileSystem& fs_;
  const std::filesystem::path output_;
  int temporaries_ = 0;
  std::vector<std::unique_ptr<DraftFile>> drafts_;
  std::vector<std::filesystem::path> unwanted_;
};

// Ids kept on disk between the pass that finds them and the one that writes their rows.
class IdSpool {
 public:
  IdSpool(FileSystem& fs, std::filesystem::path path) : fs_(fs), path_(std::move(path)) {}

  int64_t size() const { return size_; }
  absl::Status Add(int64_t id);

  // No id may be added after this.
  absl::Status Read(int64_t first, std::span<int64_t> ids);

 private:
  absl::Status Flush();

  FileSystem& fs_;
  const std::filesystem::path path_;
  std::unique_ptr<WritableFile> writer_;
  std::unique_ptr<ReadableFile> reader_;
  std::vector<int64_t> buffer_;
  int64_t size_ = 0;
};

}  // namespace tensorkeep::checkpoint
