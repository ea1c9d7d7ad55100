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

// Whether a path that is gone, closed to us or no regular file is an error.
enum class Listing : uint8_t { kStrict, kTolerant };

// A loop of links ends in the system's error for a path with too many of them.
absl::Status AppendFiles(const fs::path& path, Listing listing, std::vector<ListedFile>& files) {
  std::error_code error;
  const auto refuse = [&](const char* verb) {
    const bool is_lasting = error == std::errc::no_such_file_or_directory ||
                            error == std::errc::permission_denied ||
                            error == std::errc::too_many_symbolic_link_levels;
    if (listing == Listing::kTolerant && is_lasting) return absl::OkStatus();
    return BadInput("cannot %s %s: %s", verb, path.string(), error.message());
  };
  const fs::file_status status = fs::status(path, error);
  if (error) return refuse("read");
  if (fs::is_regular_file(status)) {
    std::string real = fs::canonical(path, error);
    if (error) return refuse("read");
    const absl::StatusOr<FileAttributes> attributes = DescribeFile(real);
    if (attributes.ok()) files.push_back({std::move(real), *attributes});
    return listing == Listing::kTolerant ? absl::OkStatus() : attributes.status();
  }
  if (!fs::is_directory(status)) {
    if (listing == Listing::kTolerant) return absl::OkStatus();
    return BadInput("%s is not a regular file; save the data to one, as it is read more than once",
                    path.string());
  }
  std::vector<fs::path> entries;
  for (fs::directory_iterator it(path, error); it != fs::directory_iterator();
       it.increment(error)) {
    if (!IsBookkeeping(it->path().filename())) entries.push_back(it->path());
  }
  if (error) return refuse("list");
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) TK_RETURN_IF_ERROR(AppendFiles(entry, listing, files));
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

absl::StatusOr<std::vector<ListedFile>> ExpandOnDisk(const std::string& pattern, Listing listing) {
  const std::vector<std::string> matches = Matches(pattern);
  if (matches.empty() && listing == Listing::kStrict) {
    const bool is_url = pattern.find("://") != std::string::npos;
    return BadInput("%s: no such file or folder%s", pattern,
                    is_url ? "; a bucket's address starts with s3://" : "");
  }
  std::vector<ListedFile> files;
  for (const std::string& match : matches) TK_RETURN_IF_ERROR(AppendFiles(match, listing, files));
  return files;
}

absl::StatusOr<std::vector<ListedFile>> Expand(const std::vector<std::string>& patterns,
                                               Listing listing, BucketFiles& buckets,
                                               BucketFiles::Progress progress) {
  std::vector<ListedFile> files;
  absl::flat_hash_set<std::string> seen;
  for (const std::string& pattern : patterns) {
    const bool in_bucket = s3::IsUrl(pattern);
    TK_ASSIGN_OR_RETURN(std::vector<ListedFile> found, in_bucket ? buckets.Expand(pattern, progress)
                                                                 : ExpandOnDisk(pattern, listing));
    if (found.empty() && listing == Listing::kStrict) {
      return in_bucket ? BadInput("%s: the bucket has no such data files", pattern)
                       : BadInput("%s holds no data files", pattern);
    }
    for (ListedFile& file : found) {
      if (seen.insert(file.path).second) files.push_back(std::move(file));
    }
  }
  return files;
}

}  // namespace

bool IsBookkeeping(const std::string& name) {
  return name.starts_with('.') || name.starts_with('_') || name == kJobsFolder;
}

absl::StatusOr<std::vector<ListedFile>> ExpandPatterns(const std::vector<std::string>& patterns,
                                                       BucketFiles::Progress progress) {
  if (patterns.empty()) return BadInput("no data files were given");
  BucketFiles buckets;
  return Expand(patterns, Listing::kStrict, buckets, progress);
}

absl::StatusOr<std::vector<ListedFile>> ListPresentFiles(const std::vector<std::string>& patterns,
                                                         BucketFiles& buckets,
                                                         BucketFiles::Progress progress) {
  return Expand(patterns, Listing::kTolerant, buckets, progress);
}

}  // namespace tensorkeep::data
