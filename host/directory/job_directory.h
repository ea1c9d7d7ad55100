#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "checkpoint/store/store.h"
#include "job/description.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// The file in a job directory that holds the token, if the job has made its own.
inline constexpr const char* kTokenFile = "token";

// The folder that a job writes to: the user's, a new one, or a temporary one that goes with this
// object.
class JobDirectory {
 public:
  // Makes the folder and its logs/ if need be. A job that only reads gets a temporary folder. A job
  // that names none gets a new one, which stays if a job has begun in it: in kJobsFolder under the
  // working directory, or in $TMPDIR if that cannot be written.
  static absl::StatusOr<std::unique_ptr<JobDirectory>> Open(const job::Description& job);

  JobDirectory(const JobDirectory&) = delete;
  JobDirectory& operator=(const JobDirectory&) = delete;
  ~JobDirectory();

  bool temporary() const { return kind_ == Kind::kTemporary; }
  // Whether the path was made up, so that the user has to be told it.
  bool is_new() const { return kind_ == Kind::kNew; }
  bool holds_job() const;
  const std::filesystem::path& path() const { return path_; }
  checkpoint::CheckpointStore store() const { return checkpoint::CheckpointStore(path_); }
  std::filesystem::path logs() const { return path_ / "logs"; }
  std::filesystem::path synthetic_data() const { return path_ / "synthetic"; }

  // Makes the logs outlive a temporary folder's other contents.
  void KeepLogs() { keep_logs_ = true; }

 private:
  enum class Kind : uint8_t { kGiven, kNew, kTemporary };

  JobDirectory(std::filesystem::path path, Kind kind);
  static absl::StatusOr<std::unique_ptr<JobDirectory>> OpenAt(const std::string& root, Kind kind);

  const std::filesystem::path path_;
  const Kind kind_;
  bool keep_logs_ = false;
};

}  // namespace tensorkeep::host
