#include "launcher/kubernetes/objects.h"

#include "launcher/kubernetes/json_paths.h"
#include "launcher/kubernetes/names.h"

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

}  // namespace tensorkeep::kubernetes
