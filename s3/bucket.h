#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "s3/account.h"
#include "s3/http.h"
#include "tensorkeep/status.h"

namespace tensorkeep::s3 {

class Xml;

struct ObjectInfo {
  uint64_t size = 0;
  std::string etag;  // Differs whenever the contents do.
};

struct Object {
  std::string contents;
  std::string etag;
};

// S3's calls on one bucket, at the place and with the key that the environment gives. A call is
// repeated after a failure that may pass, and is UNAVAILABLE if it does not. A missing object is
// NOT_FOUND, and a condition that does not hold is ABORTED. Errors name the object. Thread-safe.
class Bucket {
 public:
  struct Options {
    absl::Duration silence = absl::Seconds(15);  // After which an attempt has failed.
    // Asked before each attempt at a change, which its error ends. May be empty.
    std::function<absl::Status()> may_write;
  };

  Bucket(std::string name, Options options);

  std::string UrlOf(const std::string& key) const;

  absl::StatusOr<ObjectInfo> Describe(const std::string& key);
  // All of a small object.
  absl::StatusOr<Object> Get(const std::string& key);
  // Exactly these bytes, if the object still has `etag`. `size` must not be 0.
  absl::StatusOr<std::string> GetRange(const std::string& key, const std::string& etag,
                                       uint64_t offset, uint64_t size);

  // Replaces the object that has `etag`, or with an empty one makes an object that is not there.
  // Returns the new ETag. It also succeeds if the object has these contents already, as it does
  // when the answer to an attempt was lost.
  absl::StatusOr<std::string> PutIf(const std::string& key, std::string_view contents,
                                    const std::string& etag);
  // OK if there is none.
  absl::Status Delete(const std::string& key);

  // The names of the objects and the folders right below `folder`, sorted.
  absl::StatusOr<std::vector<std::string>> List(const std::string& folder);
  absl::StatusOr<bool> HasObjectsBelow(const std::string& folder);
  // Each object whose key starts with `prefix`, at any depth, until `visit` fails.
  using ObjectVisitor = absl::FunctionRef<absl::Status(const std::string& key, const ObjectInfo&)>;
  absl::Status VisitObjects(const std::string& prefix, ObjectVisitor visit);

  // A multipart upload. Its parts count from 1, and all but the last need 5 MiB.
  absl::StatusOr<std::string> BeginUpload(const std::string& key);
  // Returns the part's ETag.
  absl::StatusOr<std::string> PutPart(const std::string& key, const std::string& upload,
                                      size_t number, std::string_view contents);
  absl::Status CompleteUpload(const std::string& key, const std::string& upload,
                              std::span<const std::string> part_etags);
  absl::Status AbortUpload(const std::string& key, const std::string& upload);
  // Those below `folder` that were begun and never ended, whose parts are still paid for.
  absl::Status AbortUploadsBelow(const std::string& folder);

 private:
  // `about` is the key that an error names, and `request.url` the key that is called.
  absl::StatusOr<Response> Call(const std::string& about, Request request);
  absl::StatusOr<Response> Attempt(const Request& request);
  absl::Status ListPages(const std::string& prefix, bool by_folder,
                         absl::FunctionRef<absl::Status(const Xml&)> take);

  const std::string name_;
  const std::string url_;
  const std::function<absl::Status()> may_write_;
  Http http_;
  KeySource keys_;

  // A call that has run out of attempts fails those right after it, or each would wait as long.
  base::Mutex mutex_;
  absl::Status outage_ ABSL_GUARDED_BY(mutex_);
  absl::Time outage_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace tensorkeep::s3
