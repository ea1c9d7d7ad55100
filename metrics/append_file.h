#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep::metrics {

// A file that grows by whole entries. Errors name it, and a full disk is RESOURCE_EXHAUSTED.
class AppendFile {
 public:
  // Replaces `path` atomically with a file that starts with `contents`.
  static absl::StatusOr<std::unique_ptr<AppendFile>> Replace(const std::filesystem::path& path,
                                                             std::string_view contents);
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  // Adds all of `entry`, or none of it.
  absl::Status Append(std::string_view entry);

 private:
  explicit AppendFile(std::filesystem::path path);

  absl::Status Error() const;

  const std::filesystem::path path_;
  int fd_ = -1;
  int64_t size_ = 0;
};

}  // namespace tensorkeep::metrics
