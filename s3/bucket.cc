#include "s3/bucket.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/system.h"
#include "s3/location.h"
#include "s3/xml.h"

namespace tensorkeep::s3 {
namespace {

// Without it, libcurl would call the body a form.
constexpr const char* kBinary = "Content-Type: application/octet-stream";

constexpr absl::Duration kRetryFor = absl::Seconds(20);
constexpr absl::Duration kOutage = absl::Seconds(1);

absl::Status NotS3(const std::string& url) {
  return absl::FailedPreconditionError(url + ": the answer is not S3's; check AWS_ENDPOINT_URL");
}

std::string AsPrefix(const std::string& folder) { return folder.empty() ? "" : folder + "/"; }

// Doubles from 0.1 s to 6.4 s, and is random in its upper half, so that nodes do not retry
// together.
absl::Duration BackOff(int failures) {
  const absl::Duration most = absl::Milliseconds(50 << std::min(failures, 7));
  return most / 2 + most / 2000 * static_cast<int64_t>(base::RandomId() % 1000);
}

absl::Status RefusalIn(const Request& request, Response& response) {
  // The answer to a POST may start with 200, and only then come to an error.
  const bool accepted = response.code / 100 == 2;
  if (accepted && std::string_view(request.method) != "POST") return absl::OkStatus();
  const Xml answer(response.body);
  if (accepted && answer.Root().ends_with("Result")) return absl::OkStatus();

  const std::string code = answer.Text("Code");
  const std::string complaint = answer.Complaint(response.code);
  if (const std::string& region = response.headers["x-amz-bucket-region"];
      !region.empty() && region != Region() && (response.code == 301 || response.code == 400)) {
    return absl::FailedPreconditionError("the bucket is in another region; set AWS_REGION=" +
                                         region);
  }
  if (code == "NoSuchBucket") {
    return absl::InvalidArgumentError(
        "there is no such bucket; make it, or check AWS_ENDPOINT_URL");
  }
  if (code == "NoSuchKey" || code == "NoSuchUpload") {
    return absl::NotFoundError("there is no such object");
  }
  if (response.code == 416) return absl::OutOfRangeError("the object ends before the range");
  if (response.code == 412) return absl::AbortedError("another writer has changed it");
  if (response.code == 401 || response.code == 403 || code == "ExpiredToken") {
    return absl::PermissionDeniedError(complaint + "; check the AWS_* key, and its rights there");
  }
  // Any other 404 is a gateway's, while the storage is away: to believe it would lose checkpoints.
  // 409 is a race between conditional writes. The codes are those of a body damaged on its way.
  const bool may_pass = accepted || response.code == 404 || response.code == 408 ||
                        response.code == 409 || response.code == 429 ||
                        (response.code >= 500 && response.code != 501) || code == "BadDigest" ||
                        code == "XAmzContentSHA256Mismatch" || code == "IncompleteBody" ||
                        code == "RequestTimeout";
  return may_pass ? absl::UnavailableError(complaint) : absl::FailedPreconditionError(complaint);
}

}  // namespace

Bucket::Bucket(std::string name, Options options)
    : name_(std::move(name)),
      url_(BucketUrl(name_)),
      may_write_(std::move(options.may_write)),
      http_(Region(), options.silence) {}

std::string Bucket::UrlOf(const std::string& key) const { return Location{name_, key}.Url(); }

absl::StatusOr<Response> Bucket::Attempt(const Request& request) {
  TK_ASSIGN_OR_RETURN(const AccessKey key, keys_.Get(http_));
  if (may_write_ && std::string_view(request.method) != "GET") TK_RETURN_IF_ERROR(may_write_());
  TK_ASSIGN_OR_RETURN(Response response, http_.Send(request, key));
  TK_RETURN_IF_ERROR(RefusalIn(request, response));
  return response;
}

absl::StatusOr<Response> Bucket::Call(const std::string& about, Request request) {
  request.url = absl::StrCat(url_, "/", Escape(request.url, /*is_path=*/true));
  if (const base::MutexLock lock(mutex_); absl::Now() < outage_until_) return outage_;
  const absl::Time last_attempt = absl::Now() + kRetryFor;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Response> response = Attempt(request);
    if (response.ok()) return response;
    absl::Status failure = WithContext(response.status(), UrlOf(about));
    if (!absl::IsUnavailable(failure)) return failure;
    if (attempt >= MaxAttempts() || absl::Now() > last_attempt) {
      const base::MutexLock lock(mutex_);
      outage_until_ = absl::Now() + kOutage;
      return outage_ = failure;
    }
    absl::SleepFor(BackOff(attempt));
  }
}

// Not by HEAD, whose errors have no text that would show whose they are.
absl::StatusOr<ObjectInfo> Bucket::Describe(const std::string& key) {
  absl::StatusOr<Response> response = Call(key, {.url = key, .headers = {"Range: bytes=0-0"}});
  if (absl::IsOutOfRange(response.status())) return ObjectInfo();  // It is empty.
  TK_RETURN_IF_ERROR(response.status());
  ObjectInfo info = {.size = response->body.size(), .etag = response->headers["etag"]};
  const std::string& range = response->headers["content-range"];
  const bool sized =
      range.empty() || absl::SimpleAtoi(range.substr(range.find('/') + 1), &info.size);
  if (sized && !info.etag.empty()) return info;
  return NotS3(UrlOf(key));
}

absl::StatusOr<Object> Bucket::Get(const std::string& key) {
  TK_ASSIGN_OR_RETURN(Response response, Call(key, {.url = key}));
  return Object{std::move(response.body), response.headers["etag"]};
}

absl::StatusOr<std::string> Bucket::GetRange(const std::string& key, const std::string& etag,
                                             uint64_t offset, uint64_t size) {
  const std::string range = absl::StrCat("Range: bytes=", offset, "-", offset + size - 1);
  TK_ASSIGN_OR_RETURN(Response response,
                      Call(key, {.url = key, .headers = {range, "If-Match: " + etag}}));
  if (response.body.size() == size) return std::move(response.body);
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s: the server sent %d bytes of a range of %d", UrlOf(key), response.body.size(), size));
}

absl::StatusOr<std::string> Bucket::PutIf(const std::string& key, std::string_view contents,
                                          const std::string& etag) {
  const std::string condition = etag.empty() ? "If-None-Match: *" : "If-Match: " + etag;
  const Request put = {
      .method = "PUT", .url = key, .headers = {kBinary, condition}, .body = contents};
  for (int tries = 1;; ++tries) {
    absl::StatusOr<Response> response = Call(key, put);
    if (response.ok()) return response->headers["etag"];
    if (!absl::IsAborted(response.status())) return response.status();
    const absl::StatusOr<Object> found = Get(key);
    if (found.ok() && found->contents == contents) return found->etag;
    if (!found.ok() && !absl::IsNotFound(found.status())) return found.status();
    // Unless what was in the way has just been removed.
    if (found.ok() || !etag.empty() || tries == 3) return response.status();
  }
}

absl::Status Bucket::Delete(const std::string& key) {
  const absl::Status deleted = Call(key, {.method = "DELETE", .url = key}).status();
  return absl::IsNotFound(deleted) ? absl::OkStatus() : deleted;
}

absl::Status Bucket::ListPages(const std::string& prefix, bool by_folder,
                               absl::FunctionRef<absl::Status(const Xml&)> take) {
  const std::string about(absl::StripSuffix(prefix, "/"));
  Request request = {.query = {{"list-type", "2"}, {"prefix", prefix}}};
  if (by_folder) request.query["delimiter"] = "/";
  for (bool more = true; more;) {
    TK_ASSIGN_OR_RETURN(const Response response, Call(about, request));
    const Xml page(response.body);
    more = page.Text("IsTruncated") == "true";
    const std::string next = page.Text("NextContinuationToken");
    // Taking any other answer for an empty list could start a job afresh.
    if (page.Root() != "ListBucketResult" ||
        (more && next == std::exchange(request.query["continuation-token"], next))) {
      return NotS3(UrlOf(about));
    }
    TK_RETURN_IF_ERROR(take(page));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> Bucket::List(const std::string& folder) {
  const std::string prefix = AsPrefix(folder);
  std::set<std::string> names;
  TK_RETURN_IF_ERROR(ListPages(prefix, /*by_folder=*/true, [&](const Xml& page) {
    for (const std::string& key : page.Texts("/*/Contents/Key | /*/CommonPrefixes/Prefix")) {
      names.emplace(absl::StripSuffix(absl::StripPrefix(key, prefix), "/"));
    }
    return absl::OkStatus();
  }));
  names.erase("");  // The object by which some tools mark a folder.
  return std::vector(names.begin(), names.end());
}

absl::Status Bucket::VisitObjects(const std::string& prefix, ObjectVisitor visit) {
  return ListPages(prefix, /*by_folder=*/false, [&](const Xml& page) {
    for (const pugi::xml_node object : page.root().children("Contents")) {
      TK_RETURN_IF_ERROR(visit(object.child_value("Key"), {object.child("Size").text().as_ullong(),
                                                           object.child_value("ETag")}));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> Bucket::HasObjectsBelow(const std::string& folder) {
  const std::string prefix = AsPrefix(folder);
  TK_ASSIGN_OR_RETURN(
      const Response response,
      Call(folder, {.query = {{"list-type", "2"}, {"max-keys", "2"}, {"prefix", prefix}}}));
  const Xml page(response.body);
  if (page.Root() != "ListBucketResult") return NotS3(UrlOf(folder));
  const std::vector<std::string> keys = page.Texts("/*/Contents/Key");
  return std::ranges::any_of(keys, [&](const std::string& key) { return key != prefix; });
}

absl::StatusOr<std::string> Bucket::BeginUpload(const std::string& key) {
  TK_ASSIGN_OR_RETURN(
      const Response response,
      Call(key, {.method = "POST", .url = key, .query = {{"uploads", ""}}, .headers = {kBinary}}));
  return Xml(response.body).Text("UploadId");
}

absl::StatusOr<std::string> Bucket::PutPart(const std::string& key, const std::string& upload,
                                            size_t number, std::string_view contents) {
  TK_ASSIGN_OR_RETURN(
      Response response,
      Call(key, {.method = "PUT",
                 .url = key,
                 .query = {{"partNumber", absl::StrCat(number)}, {"uploadId", upload}},
                 .headers = {kBinary},
                 .body = contents}));
  return response.headers["etag"];
}

absl::Status Bucket::CompleteUpload(const std::string& key, const std::string& upload,
                                    std::span<const std::string> part_etags) {
  std::string parts =
      R"(<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">)";
  for (size_t i = 0; i < part_etags.size(); ++i) {
    absl::StrAppend(&parts, "<Part><PartNumber>", i + 1, "</PartNumber><ETag>", part_etags[i],
                    "</ETag></Part>");
  }
  parts += "</CompleteMultipartUpload>";
  const absl::Status completed = Call(key, {.method = "POST",
                                            .url = key,
                                            .query = {{"uploadId", upload}},
                                            .headers = {"Content-Type: application/xml"},
                                            .body = parts})
                                     .status();
  // The upload is gone after an attempt whose answer was lost.
  return absl::IsNotFound(completed) ? Describe(key).status() : completed;
}

absl::Status Bucket::AbortUpload(const std::string& key, const std::string& upload) {
  const absl::Status aborted =
      Call(key, {.method = "DELETE", .url = key, .query = {{"uploadId", upload}}}).status();
  return absl::IsNotFound(aborted) ? absl::OkStatus() : aborted;
}

// One page is enough: a writer leaves at most one, and each clears up after those before it.
absl::Status Bucket::AbortUploadsBelow(const std::string& folder) {
  TK_ASSIGN_OR_RETURN(const Response response,
                      Call(folder, {.query = {{"prefix", AsPrefix(folder)}, {"uploads", ""}}}));
  const Xml page(response.body);
  const std::vector<std::string> keys = page.Texts("/*/Upload[UploadId]/Key");
  const std::vector<std::string> uploads = page.Texts("/*/Upload[Key]/UploadId");
  for (size_t i = 0; i < std::min(keys.size(), uploads.size()); ++i) {
    if (keys[i].starts_with(AsPrefix(folder))) TK_RETURN_IF_ERROR(AbortUpload(keys[i], uploads[i]));
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::s3
