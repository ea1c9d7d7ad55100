#include "kubernetes/job/objects.h"

#include "base/system.h"
#include "kubernetes/job/names.h"
#include "kubernetes/json.h"

namespace tensorkeep::kubernetes {

absl::Status EnsureExists(Api& api, Kind kind, const Json& object) {
  absl::Status created = api.Create(kind, object).status();
  if (!absl::IsAlreadyExists(created) && !absl::IsResourceExhausted(created)) return created;
  const absl::StatusOr<Json> there = api.Get(kind, NameOf(object));
  if (!absl::IsNotFound(there.status())) TK_RETURN_IF_ERROR(there.status());
  if (!there.ok() && absl::IsResourceExhausted(created)) return created;
  const std::string what = absl::StrCat(TextAt(object, {"kind"}), " ", NameOf(object));
  const auto job_of = [](const Json& part) {
    return TextAt(part, {"metadata", "labels", kJobLabel});
  };
  if (there.ok() && job_of(*there) != job_of(object)) {
    return absl::FailedPreconditionError(what +
                                         " exists, and is not this job's; choose another --name");
  }
  if (there.ok() && !IsBeingDeleted(*there) && OwnerUid(*there) == OwnerUid(object)) {
    return absl::OkStatus();
  }
  return absl::UnavailableError(absl::StrCat("an earlier ", what, " is still being deleted"));
}

absl::StatusOr<Json> CreateOnce(Api& api, Kind kind, Json object) {
  constexpr const char* kAnnotation = "tensorkeep.dev/request";
  const std::string request = absl::StrCat(absl::Hex(base::RandomId()));
  object["metadata"]["annotations"][kAnnotation] = request;
  absl::StatusOr<Json> created = api.Create(kind, object);
  if (created.ok()) return created;
  // A repeat can fail in any way: a quota that the first try filled is checked before the name.
  absl::StatusOr<Json> there = api.Get(kind, NameOf(object));
  const bool ours =
      there.ok() && TextAt(*there, {"metadata", "annotations", kAnnotation}) == request;
  return ours ? there : created;
}

}  // namespace tensorkeep::kubernetes
