#include "kubernetes/job/pod_template.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "kubernetes/job/names.h"
#include "kubernetes/json.h"
#include "kubernetes/yaml.h"

namespace tensorkeep::kubernetes {
namespace {

// Null for a list whose items have no identity.
const char* ItemKeyOf(const std::string& list) {
  if (list == "volumeMounts") return "mountPath";
  const bool named = list == "containers" || list == "initContainers" || list == "volumes" ||
                     list == "env" || list == "ports" || list == "imagePullSecrets";
  return named ? "name" : nullptr;
}

void OverlayItems(Json& base, const Json& top, const char* key, bool whole) {
  for (const Json& item : top) {
    const std::string name = TextAt(item, {key});
    const auto same = std::find_if(base.begin(), base.end(), [&](const Json& other) {
      return !name.empty() && TextAt(other, {key}) == name;
    });
    if (same == base.end()) {
      base.push_back(item);
    } else if (whole) {
      *same = item;
    } else {
      Overlay(*same, item);
    }
  }
}

// Kubernetes would expand $(NAME) in it.
std::string Unexpanded(const std::string& text) { return absl::StrReplaceAll(text, {{"$", "$$"}}); }

Json VariablesOf(const std::map<std::string, std::string>& environment) {
  Json variables = Json::array();
  for (const auto& [name, value] : environment) {
    variables.push_back({{"name", name}, {"value", Unexpanded(value)}});
  }
  return variables;
}

Json SourceOf(const job::Volume& volume) {
  switch (volume.source) {
    case job::Volume::Source::kClaim:
      return {{"persistentVolumeClaim", {{"claimName", volume.name}}}};
    case job::Volume::Source::kHostPath:
      return {{"hostPath", {{"path", volume.name}}}};
    case job::Volume::Source::kConfigMap:
      return {{"configMap", {{"name", volume.name}}}};
    case job::Volume::Source::kSecret:
      break;
  }
  return {{"secret", {{"secretName", volume.name}}}};
}

Json LayerOfFlags(const job::PodSettings& settings) {
  Json container = Json::object();
  if (!settings.image.empty()) container["image"] = settings.image;
  if (!settings.pull_policy.empty()) container["imagePullPolicy"] = settings.pull_policy;
  if (!settings.requests.empty()) container["resources"]["requests"] = settings.requests;
  if (!settings.limits.empty()) container["resources"]["limits"] = settings.limits;
  if (!settings.environment.empty()) container["env"] = VariablesOf(settings.environment);
  Json volumes = Json::array();
  for (const job::Volume& volume : settings.volumes) {
    // A pod that lists one claim twice may never start.
    const auto first = std::ranges::find_if(settings.volumes, [&](const job::Volume& other) {
      return other.source == volume.source && other.name == volume.name;
    });
    const std::string name = absl::StrCat("tensorkeep-", first - settings.volumes.begin());
    if (&*first == &volume) volumes.emplace_back(SourceOf(volume))["name"] = name;
    container["volumeMounts"].push_back(
        {{"name", name}, {"mountPath", volume.mount_path}, {"readOnly", volume.read_only}});
  }
  Json layer = InContainer(std::move(container));
  if (!volumes.empty()) layer["spec"]["volumes"] = std::move(volumes);
  if (!settings.priority_class.empty()) {
    layer["spec"]["priorityClassName"] = settings.priority_class;
  }
  if (!settings.labels.empty()) layer["metadata"]["labels"] = settings.labels;
  return layer;
}

absl::Status CheckTemplate(const Json& pod) {
  const Json& containers = FieldAt(pod, {"spec", "containers"});
  const auto has_type = [](const Json& field, Json::value_t type) {
    return field.is_null() || field.type() == type;
  };
  if (!pod.is_object() || !has_type(FieldAt(pod, {"metadata"}), Json::value_t::object) ||
      !has_type(FieldAt(pod, {"spec"}), Json::value_t::object) ||
      !has_type(containers, Json::value_t::array)) {
    return absl::InvalidArgumentError("it must be a pod's `metadata` and `spec`");
  }
  for (const auto& [key, value] : pod.items()) {
    if (key == "metadata" || key == "spec" || key == "apiVersion" ||
        (key == "kind" && value == "Pod"))
      continue;
    return absl::InvalidArgumentError(
        absl::StrCat("it must be a pod's `metadata` and `spec`, but has ", base::Quote(key)));
  }
  for (const Json& container : containers) {
    if (TextAt(container, {"name"}) == kContainer) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "its only container must be named `", kContainer,
        "`; put a sidecar in `initContainers`, with `restartPolicy: Always`, so that it ends too"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ReadTemplateFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::error_code ignored;
  if (!file || std::filesystem::is_directory(path, ignored)) {
    return absl::InvalidArgumentError("it cannot be read");
  }
  std::ostringstream text;
  text << file.rdbuf();
  TK_ASSIGN_OR_RETURN(const Json pod, ParseYaml(text.str()));
  TK_RETURN_IF_ERROR(CheckTemplate(pod));
  Json layer = Json::object();
  for (const char* key : {"labels", "annotations"}) {
    const Json& field = FieldAt(pod, {"metadata", key});
    if (!field.is_null()) layer["metadata"][key] = field;
  }
  if (const Json& spec = FieldAt(pod, {"spec"}); !spec.is_null()) layer["spec"] = spec;
  return layer;
}

}  // namespace

void Overlay(Json& base, const Json& top) {
  if (!base.is_object() || !top.is_object()) {
    base = top;
    return;
  }
  for (const auto& [name, value] : top.items()) {
    Json& field = base[name];
    const char* const key = ItemKeyOf(name);
    if (key != nullptr && field.is_array() && value.is_array()) {
      OverlayItems(field, value, key, /*whole=*/!name.ends_with("ontainers"));
    } else {
      Overlay(field, value);
    }
  }
}

Json InContainer(Json fields) {
  fields["name"] = kContainer;
  return {{"spec", {{"containers", Json::array({std::move(fields)})}}}};
}

Json Running(const launcher::NodeCommand& command) {
  Json arguments = Json::array();
  for (const std::string& word : command.arguments) arguments.push_back(Unexpanded(word));
  const std::string program = command.program.empty() ? "tensorkeep" : Unexpanded(command.program);
  return InContainer({{"command", Json::array({program})},
                      {"args", std::move(arguments)},
                      {"env", VariablesOf(command.environment)}});
}

absl::StatusOr<Json> UsersTemplate(const job::PodSettings& settings) {
  Json pod = Json::object();
  for (const std::string& path : settings.template_files) {
    const absl::StatusOr<Json> layer = ReadTemplateFile(path);
    TK_RETURN_IF_ERROR(WithContext(layer.status(), "--pod-template " + path));
    Overlay(pod, *layer);
  }
  Overlay(pod, LayerOfFlags(settings));
  return pod;
}

const Json& MountOf(const Json& pod, const std::string& path) {
  const auto as_folder = [](const std::filesystem::path& folder) {
    return (folder / "").lexically_normal().string();
  };
  const Json* deepest = &FieldAt(Json(), {"none"});
  const Json& container = ItemWith(FieldAt(pod, {"spec", "containers"}), "name", kContainer);
  for (const Json& mount : FieldAt(container, {"volumeMounts"})) {
    const std::string at = TextAt(mount, {"mountPath"});
    if (!at.empty() && as_folder(path).starts_with(as_folder(at)) &&
        at.size() > TextAt(*deepest, {"mountPath"}).size()) {
      deepest = &mount;
    }
  }
  return *deepest;
}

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
