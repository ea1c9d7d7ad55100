#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "data/read/input_file.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// The files that could not be taken. The cause may lie outside a file, so each is tried again: as
// soon as it changes, and otherwise ever more seldom.
class BadFiles {
 public:
  bool IsResting(const data::ListedFile& file, absl::Time now) const {
    const auto found = files_.find(file.path);
    return found != files_.end() && found->second.attributes == file.attributes &&
           now < found->second.next_try;
  }

  // Returns whether the error is news.
  bool Add(const data::ListedFile& file, const absl::Status& error, absl::Time now) {
    Entry& entry = files_[file.path];
    entry.attributes = file.attributes;
    entry.rest = std::clamp(2 * entry.rest, absl::Seconds(2), absl::Hours(1));
    entry.next_try = now + entry.rest;
    return std::exchange(entry.error, std::string(error.message())) != error.message();
  }

  void Remove(const std::string& path) { files_.erase(path); }

  void KeepOnly(const std::vector<data::ListedFile>& present) {
    std::map<std::string, Entry> kept;
    for (const data::ListedFile& file : present) kept.insert(files_.extract(file.path));
    files_ = std::move(kept);
  }

  int64_t count() const { return std::ssize(files_); }

  std::vector<std::string> FirstErrors(size_t most) const {
    std::vector<std::string> errors;
    for (auto file = files_.begin(); file != files_.end() && errors.size() < most; ++file) {
      errors.push_back(file->second.error);
    }
    return errors;
  }

 private:
  struct Entry {
    data::FileAttributes attributes;
    std::string error;
    absl::Duration rest;
    absl::Time next_try;
  };

  std::map<std::string, Entry> files_;
};

// An error about a file, which need not have named it.
inline absl::Status NamingFile(const std::string& path, const absl::Status& error) {
  return error.message().find(path) == std::string::npos ? WithContext(error, path) : error;
}

}  // namespace tensorkeep::master
