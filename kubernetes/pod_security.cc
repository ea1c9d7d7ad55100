#include "kubernetes/pod_security.h"

#include "kubernetes/json_paths.h"
#include "kubernetes/names.h"
#include "kubernetes/pod_template.h"

namespace tensorkeep::kubernetes {

void DropPrivileges(Json& pod) {
  const Json container = ItemWith(FieldAt(pod, {"spec", "containers"}), "name", kContainer);
  const Json of_pod = FieldAt(pod, {"spec", "securityContext"});
  const auto given = [&](const char* key) -> const Json& {
    const Json& own = FieldAt(container, {"securityContext", key});
    return own.is_null() ? FieldAt(of_pod, {key}) : own;
  };
  if (given("runAsUser") == 0 || given("runAsNonRoot") == false || given("privileged") == true ||
      !FieldAt(given("capabilities"), {"add"}).empty()) {
    return;
  }
  Json wanted = {{"runAsNonRoot", true},
                 {"allowPrivilegeEscalation", false},
                 {"capabilities", {{"drop", Json::array({"ALL"})}}},
                 {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  // With runAsNonRoot alone, the image or the cluster picks the user.
  if (given("runAsUser").is_null() && given("runAsNonRoot").is_null()) {
    wanted["runAsUser"] = wanted["runAsGroup"] = kUnprivilegedId;
    if (given("fsGroup").is_null()) {  // A new volume is root's.
      Overlay(pod,
              {{"spec",
                {{"securityContext",
                  {{"fsGroup", kUnprivilegedId}, {"fsGroupChangePolicy", "OnRootMismatch"}}}}}});
    }
    if (ItemWith(FieldAt(container, {"env"}), "name", "HOME").is_null()) {  // That user has none.
      Overlay(pod, InContainer({{"env", Json::array({{{"name", "HOME"}, {"value", "/tmp"}}})}}));
    }
  }
  for (const auto& [key, value] : wanted.items()) {
    if (given(key.c_str()).is_null()) {
      Overlay(pod, InContainer({{"securityContext", {{key, value}}}}));
    }
  }
}

}  // namespace tensorkeep::kubernetes
