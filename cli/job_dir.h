#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// In a job directory, if the job has made its own token.
inline constexpr const char* kTokenFile = "token";

// Makes a missing folder, for its owner alone. A failure shows when the folder is used.
void MakePrivateIfNew(const std::filesystem::path& folder);

// The folder that a job writes to: the user's, a new one, or a temporary one that goes with this
// object.
class JobDir {
 public:
  // Makes the folder and its logs/ if need be. An empty `path` asks for a temporary folder.
  static absl::StatusOr<std::unique_ptr<JobDir>> Open(const std::string& path);
  // Makes one that stays if a job has begun in it: in kJobsFolder, under the working directory, or
  // in $TMPDIR if that cannot be written.
  static absl::StatusOr<std::unique_ptr<JobDir>> MakeNew();

  JobDir(const JobDir&) = delete;
  JobDir& operator=(const JobDir&) = delete;
  ~JobDir();

  bool temporary() const { return kind_ == Kind::kTemporary; }
  bool is_new() const { return kind_ == Kind::kNew; }  // So the user has to be told its path.
  bool holds_job() const;
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path logs() const { return path_ / "logs"; }
  std::filesystem::path synthetic_data() const { return path_ / "synthetic"; }

  // Makes the logs outlive a temporary folder's other contents.
  void KeepLogs() { keep_logs_ = true; }

 private:
  enum class Kind : uint8_t { kGiven, kNew, kTemporary };

  JobDir(std::filesystem::path path, Kind kind);
  static absl::StatusOr<std::unique_ptr<JobDir>> Open(const std::string& root, Kind kind);

  const std::filesystem::path path_;
  const Kind kind_;
  bool keep_logs_ = false;
};

}  // namespace tensorkeep::cli
