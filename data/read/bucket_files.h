#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/read/input_file.h"
#include "tensorkeep/status.h"

namespace tensorkeep::s3 {
class Bucket;
}

namespace tensorkeep::data {

// Data files at s3://BUCKET/KEY. It keeps its connections. For one thread at a time.
class BucketFiles {
 public:
  // Gets how much has come, and may end the call with an error.
  using Progress = absl::FunctionRef<absl::Status(uint64_t)>;

  BucketFiles();
  ~BucketFiles();

  // The objects that an address stands for, as a path or a glob would on a disk, and in that order.
  // Empty ones are left out: some tools mark a folder with one.
  absl::StatusOr<std::vector<ListedFile>> Expand(const std::string& pattern, Progress progress);

  absl::StatusOr<FileAttributes> Describe(const std::string& url);

  // Copies the object to a file without a name, since records are read in a shuffled order.
  absl::StatusOr<InputFile> Download(const std::string& url, Progress progress);

 private:
  struct Object {
    s3::Bucket& bucket;
    std::string key;
  };

  absl::StatusOr<Object> ObjectAt(const std::string& url);
  s3::Bucket& BucketNamed(const std::string& name);

  std::map<std::string, std::unique_ptr<s3::Bucket>> buckets_;
};

}  // namespace tensorkeep::data
