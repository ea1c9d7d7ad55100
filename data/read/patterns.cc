#include "data/read/patterns.h"

#include <absl/cleanup/cleanup.h>
#include <absl/container/flat_hash_set.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "data/read/format.h"
#include "s3/location.h"

namespace tensorkeep::data {
namespace {

namespace fs = std::filesystem;

// A loop of links ends in the system's error for a path with too many of them.
absl::Status AppendFiles(const fs::path& path, std::vector<std::string>& files) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) return BadInput("cannot read %s: %s", path.string(), error.message());
  if (fs::is_regular_file(status)) {
    files.push_back(path);
    return absl::OkStatus();
  }
  if (!fs::is_directory(status)) {
    return BadInput("%s is not a regular file; save the data to one, as it is read more than once",
                    path.string());
  }
  std::vector<fs::path> entries;
  for (fs::directory_iterator it(path, error); it != fs::directory_iterator();
       it.increment(error)) {
    if (!IsBookkeeping(it->path().filename())) entries.push_back(it->path());
  }
  if (error) return BadInput("cannot list %s: %s", path.string(), error.message());
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) TK_RETURN_IF_ERROR(AppendFiles(entry, files));
  return absl::OkStatus();
}

std::vector<std::string> Matches(const std::string& pattern) {
  std::error_code error;
  if (fs::exists(pattern, error) || error) return {pattern};  // A name may contain '[' or '*'.
  glob_t found{};
  const absl::Cleanup release = [&found] { globfree(&found); };
  if (glob(pattern.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &found) != 0) return {};
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::erase_if(paths, [](const fs::path& path) { return path.filename() == kJobsFolder; });
  std::ranges::sort(paths);  // By bytes, where glob() would follow the locale.
  return paths;
}

absl::StatusOr<std::vector<ListedFile>> ExpandOnDisk(const std::string& pattern) {
  const std::vector<std::string> matches = Matches(pattern);
  if (matches.empty()) {
    const bool is_url = pattern.find("://") != std::string::npos;
    return BadInput("%s: no such file or folder%s", pattern,
                    is_url ? "; a bucket's address starts with s3://" : "");
  }
  std::vector<std::string> paths;
  for (const std::string& match : matches) TK_RETURN_IF_ERROR(AppendFiles(match, paths));
  std::vector<ListedFile> files;
  for (const std::string& path : paths) {
    std::error_code error;
    std::string real = fs::canonical(path, error);
    if (error) return BadInput("cannot read %s: %s", path, error.message());
    TK_ASSIGN_OR_RETURN(const FileAttributes attributes, DescribeFile(real));
    files.push_back({std::move(real), attributes});
  }
  if (files.empty()) return BadInput("%s holds no data files", pattern);
  return files;
}

}  // namespace

bool IsBookkeeping(const std::string& name) {
  return name.starts_with('.') || name.starts_with('_') || name == kJobsFolder;
}

absl::StatusOr<std::vector<ListedFile>> ExpandPatterns(const std::vector<std::string>& patterns,
                                                       BucketFiles::Progress progress) {
  if (patterns.empty()) return BadInput("no data files were given");
  std::vector<ListedFile> files;
  absl::flat_hash_set<std::string> seen;
  BucketFiles buckets;
  for (const std::string& pattern : patterns) {
    TK_ASSIGN_OR_RETURN(std::vector<ListedFile> found, s3::IsUrl(pattern)
                                                           ? buckets.Expand(pattern, progress)
                                                           : ExpandOnDisk(pattern));
    if (found.empty()) return BadInput("%s: the bucket has no such data files", pattern);
    for (ListedFile& file : found) {
      if (seen.insert(file.path).second) files.push_back(std::move(file));
    }
  }
  return files;
}

}  // namespace tensorkeep::data
