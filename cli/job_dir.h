#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/status.h"

namespace tensorkeep {

// In a job directory, if the job has made its own token.
inline constexpr const char* kTokenFile = "token";

// The folder that a job writes to: the user's, or a temporary one that goes with this object.
class JobDir {
 public:
  // Makes the folder and its logs/ if need be. An empty `path` asks for a temporary folder.
  static absl::StatusOr<std::unique_ptr<JobDir>> Open(const std::string& path);

  JobDir(const JobDir&) = delete;
  JobDir& operator=(const JobDir&) = delete;
  ~JobDir();

  bool temporary() const { return temporary_; }
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path logs() const { return path_ / "logs"; }
  std::filesystem::path synthetic_data() const { return path_ / "synthetic"; }

  // Makes the logs outlive a temporary folder's other contents.
  void KeepLogs() { keep_logs_ = true; }

 private:
  JobDir(std::filesystem::path path, bool temporary);

  const std::filesystem::path path_;
  const bool temporary_;
  bool keep_logs_ = false;
};

}  // namespace tensorkeep
