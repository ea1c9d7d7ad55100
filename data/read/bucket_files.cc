#include "data/read/bucket_files.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "core/hash.h"
#include "data/read/format.h"
#include "data/read/patterns.h"
#include "data/text/spool.h"
#include "s3/bucket.h"
#include "s3/location.h"

namespace tensorkeep::data {
namespace {

constexpr const char* kWildcards = "*?[{";

FileAttributes AttributesOfObject(const s3::ObjectInfo& object) {
  // Some servers quote an ETag in a header and not in a list.
  return {object.size,
          static_cast<int64_t>(HashText(absl::StrReplaceAll(object.etag, {{"\"", ""}})))};
}

// fnmatch() spells {a,b} as @(a|b).
std::string WithoutBraces(const std::string& glob) {
  std::string pattern;
  int depth = 0;
  for (const char c : glob) {
    if (c == '{') {
      ++depth;
      pattern += "@(";
    } else if (c == '}' && depth > 0) {
      --depth;
      pattern += ')';
    } else {
      pattern += c == ',' && depth > 0 ? '|' : c;
    }
  }
  return pattern;
}

struct MatchedObject {
  std::string head;               // The part of its key that the glob has matched.
  std::vector<std::string> tail;  // The names below that.
  ListedFile file;
};

absl::StatusOr<std::vector<MatchedObject>> MatchObjects(s3::Bucket& bucket, const std::string& glob,
                                                        BucketFiles::Progress progress) {
  const size_t wildcard = glob.find_first_of(kWildcards);
  const size_t depth = glob.empty() ? 0 : std::ranges::count(glob, '/') + 1;
  const std::string pattern = WithoutBraces(glob);
  std::vector<MatchedObject> matches;
  uint64_t seen = 0;
  const auto visit = [&](const std::string& key, const s3::ObjectInfo& object) {
    const std::vector<std::string> names = absl::StrSplit(key, '/');
    if (object.size == 0 || names.size() < depth) return progress(++seen);
    const std::span head = std::span(names).first(depth);
    const std::span tail = std::span(names).subspan(depth);
    const std::string name = absl::StrJoin(head, "/");
    const bool globbed =
        fnmatch(pattern.c_str(), name.c_str(), FNM_PATHNAME | FNM_PERIOD | FNM_EXTMATCH) == 0;
    if ((name == glob || (globbed && head.back() != kJobsFolder)) &&
        std::ranges::none_of(tail, IsBookkeeping)) {
      matches.push_back(
          {name, {tail.begin(), tail.end()}, {bucket.UrlOf(key), AttributesOfObject(object)}});
    }
    return progress(++seen);
  };
  // A key may have no right to list outside its folder.
  const bool is_folder = wildcard == std::string::npos && !glob.empty();
  TK_RETURN_IF_ERROR(bucket.VisitObjects(is_folder ? glob + "/" : glob.substr(0, wildcard), visit));
  if (is_folder && seen == 0) {
    const absl::StatusOr<s3::ObjectInfo> object = bucket.Describe(glob);
    if (absl::IsNotFound(object.status())) return matches;
    TK_RETURN_IF_ERROR(object.ok() ? visit(glob, *object) : object.status());
  }
  return matches;
}

}  // namespace

BucketFiles::BucketFiles() = default;
BucketFiles::~BucketFiles() = default;

s3::Bucket& BucketFiles::BucketNamed(const std::string& name) {
  std::unique_ptr<s3::Bucket>& bucket = buckets_[name];
  if (!bucket) bucket = std::make_unique<s3::Bucket>(name, s3::Bucket::Options());
  return *bucket;
}

absl::StatusOr<std::vector<ListedFile>> BucketFiles::Expand(const std::string& pattern,
                                                            Progress progress) {
  TK_ASSIGN_OR_RETURN(const s3::Location location, s3::ParseUrl(pattern));
  TK_ASSIGN_OR_RETURN(std::vector<MatchedObject> matches,
                      MatchObjects(BucketNamed(location.bucket), location.key, progress));
  // A name may contain '[' or '*'.
  const auto is_exact = [&](const MatchedObject& match) { return match.head == location.key; };
  if (std::ranges::any_of(matches, is_exact)) std::erase_if(matches, std::not_fn(is_exact));
  std::ranges::sort(matches, {},
                    [](const MatchedObject& match) { return std::tie(match.head, match.tail); });
  std::vector<ListedFile> files;
  files.reserve(matches.size());
  for (MatchedObject& match : matches) files.push_back(std::move(match.file));
  return files;
}

absl::StatusOr<BucketFiles::Object> BucketFiles::ObjectAt(const std::string& url) {
  TK_ASSIGN_OR_RETURN(const s3::Location location, s3::ParseUrl(url));
  s3::Bucket& bucket = BucketNamed(location.bucket);
  // As it was listed: to a bucket, "a//b" is not "a/b".
  return Object{bucket, std::string(absl::StripPrefix(url, bucket.UrlOf("") + "/"))};
}

absl::StatusOr<FileAttributes> BucketFiles::Describe(const std::string& url) {
  TK_ASSIGN_OR_RETURN(const Object place, ObjectAt(url));
  TK_ASSIGN_OR_RETURN(const s3::ObjectInfo object, place.bucket.Describe(place.key));
  return AttributesOfObject(object);
}

absl::StatusOr<InputFile> BucketFiles::Download(const std::string& url, Progress progress) {
  constexpr uint64_t kPieceBytes = 8 << 20;
  TK_ASSIGN_OR_RETURN(const Object place, ObjectAt(url));
  const auto& [bucket, key] = place;
  TK_ASSIGN_OR_RETURN(const s3::ObjectInfo object, bucket.Describe(key));
  TK_ASSIGN_OR_RETURN(base::UniqueDescriptor copy, CreateScratchFile());
  for (uint64_t offset = 0; offset < object.size; offset += kPieceBytes) {
    const absl::StatusOr<std::string> piece =
        bucket.GetRange(key, object.etag, offset, std::min(kPieceBytes, object.size - offset));
    if (absl::IsAborted(piece.status())) return FileChanged(url);
    TK_RETURN_IF_ERROR(piece.status());
    TK_RETURN_IF_ERROR(WithContext(AppendToScratchFile(copy.get(), offset, *piece), url));
    TK_RETURN_IF_ERROR(progress(offset + piece->size()));
  }
  return InputFile::OfCopy(url, std::move(copy), AttributesOfObject(object));
}

}  // namespace tensorkeep::data
