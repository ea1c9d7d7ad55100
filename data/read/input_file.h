#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/descriptor.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

struct FileExtent {
  uint64_t offset = 0;
  uint64_t size = 0;
};

// What a data file holds, either as it is stored or unpacked. Owns neither the path, which is for
// messages, nor the descriptor.
class FileView {
 public:
  FileView() = default;
  FileView(std::string_view path, int descriptor, FileExtent extent)
      : path_(path), descriptor_(descriptor), extent_(extent) {}

  std::string_view path() const { return path_; }
  uint64_t size() const { return extent_.size; }
  // By which a child process can open the whole file.
  std::string LocalPath() const;

  // Fills `out`, which must not reach past size(), or fails.
  absl::Status ReadAt(uint64_t offset, std::span<char> out) const;

  // `count` bytes, or all that follow `offset` if those are fewer.
  absl::StatusOr<std::string> Peek(uint64_t offset, size_t count) const;

 private:
  std::string_view path_;
  int descriptor_ = -1;
  FileExtent extent_;
};

// A file's size and time, which differ once it has been written to.
struct FileAttributes {
  uint64_t size = 0;
  int64_t modified_ns = 0;  // Of an object in a bucket, a hash of its ETag.

  friend bool operator==(const FileAttributes&, const FileAttributes&) = default;
};

struct ListedFile {
  std::string path;  // Absolute, or an s3:// address.
  FileAttributes attributes;
};

// An open data file.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);
  // A private copy of the object at `url`, which had these attributes. It cannot change.
  static InputFile OfCopy(std::string url, base::UniqueDescriptor copy, FileAttributes attributes) {
    return {std::move(url), std::move(copy), attributes};
  }

  const FileAttributes& attributes() const { return attributes_; }  // From when it was opened.
  FileView bytes() const { return {path_, descriptor_.get(), {.size = attributes_.size}}; }

  // Returns FileChanged() unless the file has these attributes now.
  absl::Status CheckUnchanged(const FileAttributes& expected) const;

 private:
  InputFile(std::string path, base::UniqueDescriptor descriptor, FileAttributes attributes)
      : path_(std::move(path)), descriptor_(std::move(descriptor)), attributes_(attributes) {}

  std::string path_;
  base::UniqueDescriptor descriptor_;
  FileAttributes attributes_;
};

// Of a file on a disk. NOT_FOUND if there is none.
absl::StatusOr<FileAttributes> DescribeFile(const std::string& path);

// The error for a file that is no longer what was scanned.
absl::Status FileChanged(std::string_view path);

}  // namespace tensorkeep::data
