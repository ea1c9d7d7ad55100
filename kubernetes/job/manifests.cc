#include "kubernetes/job/manifests.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/json.h"
#include "core/hash.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/pod_template.h"
#include "kubernetes/json.h"
#include "s3/location.h"

namespace tensorkeep::kubernetes {
namespace {

constexpr int kPlanFormat = 1;
constexpr const char* kJobDirLabel = "tensorkeep.dev/job-dir";
// A shard that is evicted serves until a checkpoint has been taken.
constexpr int kSavingGraceSeconds = 120;
// Of the master's own deaths, such as by running out of memory. Disruptions are not counted.
constexpr int kMasterRetries = 2;

Json NodeLabels(const std::string& job, launcher::NodeId node) {
  Json labels = {{kJobLabel, job},
                 {kRoleLabel, launcher::RoleName(node.role)},
                 {kIdLabel, absl::StrCat(node.id)}};
  if (node.role == launcher::Role::kShard) labels[kReplicaLabel] = absl::StrCat(node.replica);
  return labels;
}

// Keeps a shard off the machine of its partner, where there is another.
void AvoidPartner(const std::string& job, launcher::NodeId shard, Json& pod) {
  shard.replica = PartnerOf(shard.replica);
  const Json term = {{"labelSelector", {{"matchLabels", NodeLabels(job, shard)}}},
                     {"topologyKey", "kubernetes.io/hostname"}};
  pod["spec"]["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
      .push_back({{"weight", 100}, {"podAffinityTerm", term}});
}

Json HealthProbe(const char* service, int period_seconds, int failures) {
  return {{"grpc", {{"port", kHealthPort}, {"service", service}}},
          {"initialDelaySeconds", period_seconds},
          {"periodSeconds", period_seconds},
          {"timeoutSeconds", 5},
          {"failureThreshold", failures}};
}

Json NamedPort(const char* name, int32_t port) { return {{"name", name}, {"containerPort", port}}; }

// What a user's template may change.
Json UsualPod(launcher::Role role) {
  Json pod = InContainer({{"terminationMessagePolicy", "FallbackToLogsOnError"}});
  Json& spec = pod["spec"];
  // A program that is PID 1 ignores SIGTERM, unless it has a handler.
  spec["shareProcessNamespace"] = true;
  spec["enableServiceLinks"] = false;
  spec["automountServiceAccountToken"] = role == launcher::Role::kMaster;
  if (role != launcher::Role::kWorker) spec["terminationGracePeriodSeconds"] = kSavingGraceSeconds;
  return pod;
}

// For a node that is this program, and no command of the user's.
Json ServingPod(launcher::Role role) {
  Json container = {{"ports", Json::array({NamedPort("health", kHealthPort),
                                           NamedPort("metrics", kMetricsPort)})},
                    {"readinessProbe", HealthProbe("ready", 5, 3)}};
  if (role != launcher::Role::kWorker) container["ports"].push_back(NamedPort("grpc", kRpcPort));
  // The master watches the others.
  if (role == launcher::Role::kMaster) container["livenessProbe"] = HealthProbe("", 10, 6);
  return InContainer(std::move(container));
}

Json Mounting(const char* name, Json source, const std::string& path, bool read_only) {
  const Json mount = {{"name", name}, {"mountPath", path}, {"readOnly", read_only}};
  Json layer = InContainer({{"volumeMounts", Json::array({mount})}});
  source["name"] = name;
  layer["spec"]["volumes"] = Json::array({std::move(source)});
  return layer;
}

const Json& VolumeOf(const Json& pod, const Json& mount) {
  return ItemWith(FieldAt(pod, {"spec", "volumes"}), "name", TextAt(mount, {"name"}));
}

// What tells the storage behind `path` from any other. Null unless it outlasts the pod.
Json StorageOf(const Json& pod, const std::string& path) {
  Json mount = MountOf(pod, path);
  Json volume = VolumeOf(pod, mount);
  for (const char* kind :
       {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}) {
    if (volume.is_null() || volume.contains(kind)) return nullptr;
  }
  volume.erase("name");
  return Json::array({volume, TextAt(mount, {"mountPath"}), TextAt(mount, {"subPath"})});
}

absl::Status CheckStorage(const std::string& path, const Json& master, const Json* shard,
                          bool written) {
  const auto refuse = [&](const char* problem) {
    return absl::InvalidArgumentError(absl::StrCat(path, problem));
  };
  if (!path.starts_with('/')) return refuse(" must be an absolute path, as the pods see it");
  if (StorageOf(master, path).is_null()) {
    return refuse(" must be on shared storage; add a --volume pvc:CLAIM:FOLDER that holds it");
  }
  if (shard != nullptr && StorageOf(*shard, path) != StorageOf(master, path)) {
    return refuse(" must be on the same volume in the master's and the shards' pods");
  }
  for (const Json* pod : {&master, shard}) {
    if (written && pod != nullptr && FieldAt(MountOf(*pod, path), {"readOnly"}) == true) {
      return refuse(" is on a volume that is mounted read-only");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> RoleTemplate(const job::Description& spec, launcher::Role role,
                                  bool has_secret) {
  Json pod = UsualPod(role);
  // The root file system may be read-only. All but a script's workers may unpack or save there.
  const bool reads_data =
      role == launcher::Role::kMaster || (role == launcher::Role::kWorker && !spec.runs_script());
  if (reads_data || (role == launcher::Role::kShard && spec.storage.unshared)) {
    Overlay(pod, Mounting("tensorkeep-tmp", {{"emptyDir", Json::object()}}, kTemporaryFolder,
                          /*read_only=*/false));
    Overlay(pod, InContainer(
                     {{"env", Json::array({{{"name", "TMPDIR"}, {"value", kTemporaryFolder}}})}}));
  }
  TK_ASSIGN_OR_RETURN(const Json users, UsersTemplate(spec.pods.roles.at(role)));
  Overlay(pod, users);
  if (const std::string& spill = spec.nodes.spill_dir;
      role == launcher::Role::kShard && !spill.empty()) {
    if (!spill.starts_with('/'))
      return absl::InvalidArgumentError("in pods, --spill-dir is an absolute path");
    if (MountOf(pod, spill).is_null()) {
      Overlay(pod, Mounting("tensorkeep-spill", {{"emptyDir", Json::object()}}, spill,
                            /*read_only=*/false));
    }
  }
  DropPrivileges(pod);
  Overlay(pod, {{"spec", {{"restartPolicy", "Never"}}}});
  if (has_secret) {
    Overlay(pod, Mounting("tensorkeep-secret", {{"secret", {{"secretName", spec.pods.name}}}},
                          kSecretFolder, /*read_only=*/true));
  }
  return pod;
}

// It has the master's storage, placement and resources. As it asks for no token, it listens only on
// its own loopback, where `kubectl port-forward` reaches it.
Json TensorBoardTemplate(const job::Description& spec, const Json& master) {
  Json mount = MountOf(master, spec.storage.home());
  const Json volume = VolumeOf(master, mount);
  mount["readOnly"] = true;
  Json pod = UsualPod(launcher::Role::kWorker);
  for (const char* key : {"nodeSelector", "tolerations", "securityContext", "imagePullSecrets"}) {
    if (const Json& field = FieldAt(master, {"spec", key}); !field.is_null()) {
      pod["spec"][key] = field;
    }
  }
  pod["spec"]["volumes"] = Json::array({volume});
  Json container = {{"image", spec.pods.tensorboard_image}, {"volumeMounts", Json::array({mount})}};
  const Json& masters = ItemWith(FieldAt(master, {"spec", "containers"}), "name", kContainer);
  for (const char* key : {"imagePullPolicy", "resources", "securityContext"}) {
    if (masters.contains(key)) container[key] = masters[key];
  }
  if (master.contains("metadata")) pod["metadata"] = master["metadata"];
  Overlay(pod, InContainer(std::move(container)));
  Overlay(pod, Running({kTensorBoard,
                        {"--logdir", std::filesystem::path(spec.storage.home()) / kTensorBoard,
                         "--host", "127.0.0.1", "--port", absl::StrCat(kTensorBoardPort)}}));
  return pod;
}

Json FromField(const char* variable, const char* path) {
  return {{"name", variable}, {"valueFrom", {{"fieldRef", {{"fieldPath", path}}}}}};
}

Json MasterFailurePolicy() {
  const auto on_codes = [](const char* action, const std::vector<int>& codes) -> Json {
    return {
        {"action", action},
        {"onExitCodes", {{"containerName", kContainer}, {"operator", "In"}, {"values", codes}}}};
  };
  const Json disrupted = {{"type", "DisruptionTarget"}, {"status", "True"}};
  const Json on_disruption = {{"action", "Ignore"}, {"onPodConditions", Json::array({disrupted})}};
  return {{"rules",
           Json::array({on_codes("FailJob", {1, 2}), on_disruption,
                        on_codes("Ignore", {launcher::kTemporaryFailureCode, kHandedOverCode})})}};
}

}  // namespace

absl::StatusOr<Submission> MakeSubmission(const job::Description& spec,
                                          launcher::NodeCommand master,
                                          const std::map<std::string, std::string>& secrets) {
  const job::PodPolicy& policy = spec.pods.policy;
  Json plan = {{"format_version", kPlanFormat},
               {"job", spec.pods.name},
               {"job_dir", spec.storage.home()},
               {"bucket", spec.storage.unshared ? spec.storage.checkpoint_dir : ""},
               {"high_priority_class", policy.high_priority_class},
               {"high_priority_share", policy.high_priority_share},
               {"shard_volume_size", policy.shard_volume_size},
               {"shard_volume_class", policy.shard_volume_class},
               {"clean_pods", job::CleanPodsName(policy.clean)},
               {"standbys", spec.nodes.standbys}};
  TK_ASSIGN_OR_RETURN(const Json own,
                      RoleTemplate(spec, launcher::Role::kMaster, !secrets.empty()));
  for (const launcher::Role role : {launcher::Role::kShard, launcher::Role::kWorker}) {
    TK_ASSIGN_OR_RETURN(plan["pods"][launcher::RoleName(role)],
                        RoleTemplate(spec, role, !secrets.empty()));
  }
  const Json& shard = plan["pods"][launcher::RoleName(launcher::Role::kShard)];
  for (const std::string& path : {spec.storage.job_dir, spec.storage.checkpoint_dir}) {
    const bool is_mirror_in_bucket =
        s3::IsUrl(path) && (!spec.saves() || path != spec.storage.job_dir);
    if (path.empty() || spec.storage.unshared || is_mirror_in_bucket) continue;
    TK_RETURN_IF_ERROR(CheckStorage(path, own, &shard, spec.saves()));
  }
  if (!spec.pods.tensorboard_image.empty() && StorageOf(own, spec.storage.home()).is_null()) {
    return absl::InvalidArgumentError("--tensorboard needs a --job-dir on a shared volume");
  }
  if (!spec.output.empty())
    TK_RETURN_IF_ERROR(CheckStorage(spec.output, own, nullptr, /*written=*/true));
  if (!spec.pods.tensorboard_image.empty())
    plan["pods"][kTensorBoard] = TensorBoardTemplate(spec, own);
  master.environment[kPlanVariable] = base::DumpJson(plan);

  Json pod = ServingPod(launcher::Role::kMaster);
  Overlay(pod, own);
  Overlay(pod, Running(master));
  Overlay(pod, InContainer({{"env", Json::array({FromField(kPodVariable, "metadata.name"),
                                                 FromField(kJobUidVariable,
                                                           "metadata.labels['batch.kubernetes.io/"
                                                           "controller-uid']")})}}));
  Overlay(pod,
          {{"metadata", {{"labels", NodeLabels(spec.pods.name, {launcher::Role::kMaster, 0})}}},
           {"spec", {{"serviceAccountName", spec.pods.service_account}}}});

  Json metadata = {{"name", spec.pods.name},
                   {"labels", spec.pods.roles.at(launcher::Role::kMaster).labels}};
  metadata["labels"][kJobLabel] = spec.pods.name;
  Submission submission = {.job = {{"apiVersion", "batch/v1"},
                                   {"kind", "Job"},
                                   {"metadata", metadata},
                                   {"spec",
                                    {{"backoffLimit", kMasterRetries},
                                     {"podFailurePolicy", MasterFailurePolicy()},
                                     {"template", std::move(pod)}}}}};
  if (secrets.empty()) return submission;
  submission.secret = {{"apiVersion", "v1"}, {"kind", "Secret"}, {"metadata", metadata}};
  for (const auto& [key, value] : secrets)
    submission.secret["data"][key] = absl::Base64Escape(value);
  return submission;
}

Json OwnedByJob(const std::string& name, const std::string& uid) {
  const Json owner = {{"apiVersion", "batch/v1"}, {"kind", "Job"}, {"name", name}, {"uid", uid}};
  return Json::array({owner});
}

absl::StatusOr<PodPlan> PodPlan::Parse(const std::string& text, std::string job_uid) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json& share = FieldAt(json, {"high_priority_share"});
  PodPlan plan;
  for (const auto& [role, pod] : FieldAt(json, {"pods"}).items()) {
    if (pod.is_object()) plan.templates_[role] = pod;
  }
  if (NumberAt(json, {"format_version"}) != kPlanFormat || !share.is_number() || job_uid.empty() ||
      !plan.templates_.contains("ps") || !plan.templates_.contains("worker")) {
    return absl::InvalidArgumentError(
        "this image's tensorkeep cannot read the job as it was submitted; submit it with the "
        "release that is in the image, on Kubernetes 1.27 or later");
  }
  plan.job_ = TextAt(json, {"job"});
  plan.has_standbys_ = NumberAt(json, {"standbys"}) > 0;
  plan.job_uid_ = std::move(job_uid);
  plan.job_dir_ = TextAt(json, {"job_dir"});
  plan.bucket_ = TextAt(json, {"bucket"});
  plan.policy_ = {TextAt(json, {"high_priority_class"}), share.get<double>(),
                  TextAt(json, {"shard_volume_size"}), TextAt(json, {"shard_volume_class"})};
  for (const job::CleanPods clean : {job::CleanPods::kAll, job::CleanPods::kNone}) {
    if (TextAt(json, {"clean_pods"}) == job::CleanPodsName(clean)) plan.policy_.clean = clean;
  }
  return plan;
}

Json PodPlan::Metadata(const std::string& name, std::optional<launcher::NodeId> node) const {
  return {{"name", name},
          {"labels", node ? NodeLabels(job_, *node) : Json{{kJobLabel, job_}}},
          {"ownerReferences", OwnedByJob(job_, job_uid_)}};
}

Json PodPlan::PodMetadata(const std::string& name, std::optional<launcher::NodeId> node) const {
  Json metadata = Metadata(name, node);
  if (config_map_uid_.empty()) return metadata;
  metadata["ownerReferences"].push_back({{"apiVersion", "v1"},
                                         {"kind", "ConfigMap"},
                                         {"name", job_},
                                         {"uid", config_map_uid_},
                                         {"controller", true}});
  return metadata;
}

Json PodPlan::Pod(const std::string& name, launcher::NodeId node,
                  const launcher::NodeCommand& command) const {
  Json pod = command.program.empty() ? ServingPod(node.role) : Json::object();
  Overlay(pod, templates_.at(launcher::RoleName(node.role)));
  Overlay(pod, Running(command));
  const launcher::LaunchId& launch = command.launch;
  Json own = {{"apiVersion", "v1"}, {"kind", "Pod"}, {"metadata", PodMetadata(name, node)}};
  own["metadata"]["annotations"][kLaunchAnnotation] =
      absl::StrCat(launch.incarnation, "/", launch.number, "/", launch.rank);
  if (node.role == launcher::Role::kWorker && !policy_.high_priority_class.empty() &&
      HasHighPriority(launch.rank, policy_.high_priority_share)) {
    own["spec"]["priorityClassName"] = policy_.high_priority_class;
  }
  Overlay(pod, own);
  if (node.role == launcher::Role::kShard && has_standbys_) AvoidPartner(job_, node, pod);
  if (Claim(node)) {
    const auto folder =
        std::filesystem::path(job_dir_) / "shards" / ReplicaName(node.id, node.replica);
    Overlay(pod, Mounting("tensorkeep-shard",
                          {{"persistentVolumeClaim", {{"claimName", ClaimName(node)}}}}, folder,
                          /*read_only=*/false));
  }
  return pod;
}

Json PodPlan::Service(launcher::NodeId node) const {
  Json ports = Json::array({{{"name", "grpc"}, {"port", kRpcPort}}});
  // For the status page.
  if (node.role == launcher::Role::kMaster)
    ports.push_back({{"name", "metrics"}, {"port", kMetricsPort}});
  return {{"apiVersion", "v1"},
          {"kind", "Service"},
          {"metadata", Metadata(ServiceName(job_, node), node)},
          {"spec",
           {{"selector", NodeLabels(job_, node)},
            {"ports", std::move(ports)},
            // A node says itself when it serves, sooner than a probe would.
            {"publishNotReadyAddresses", true}}}};
}

std::string PodPlan::JobDirHash() const {
  const std::filesystem::path home = bucket_.empty() ? job_dir_ : bucket_;
  const std::string folder = (home / "").lexically_normal();
  return absl::StrFormat("%08x", HashText(folder) >> 32);
}

// A later job of this name with another directory must not take it for its own, and clear it.
std::string PodPlan::ClaimName(launcher::NodeId node) const {
  return absl::StrCat(ServiceName(job_, node), "-", JobDirHash());
}

Selector PodPlan::Claims() const {
  return {absl::StrCat(PartsOf(job_).labels, ",", kJobDirLabel, "=", JobDirHash())};
}

std::optional<Json> PodPlan::Claim(launcher::NodeId node) const {
  if (node.role != launcher::Role::kShard || policy_.shard_volume_size.empty()) return std::nullopt;
  Json claim = {{"apiVersion", "v1"},
                {"kind", "PersistentVolumeClaim"},
                {"metadata", {{"name", ClaimName(node)}, {"labels", NodeLabels(job_, node)}}},
                {"spec", {{"accessModes", Json::array({"ReadWriteOnce"})}}}};
  claim["metadata"]["labels"][kJobDirLabel] = JobDirHash();
  claim["spec"]["resources"]["requests"]["storage"] = policy_.shard_volume_size;
  if (!policy_.shard_volume_class.empty()) {
    claim["spec"]["storageClassName"] = policy_.shard_volume_class;
  }
  return claim;
}

Json PodPlan::ConfigMap() const {
  return {{"apiVersion", "v1"}, {"kind", "ConfigMap"}, {"metadata", Metadata(job_, std::nullopt)}};
}

std::optional<Json> PodPlan::TensorBoard() const {
  if (!templates_.contains(kTensorBoard)) return std::nullopt;
  Json pod = templates_.at(kTensorBoard);
  Overlay(pod, {{"apiVersion", "v1"},
                {"kind", "Pod"},
                {"metadata", PodMetadata(absl::StrCat(job_, "-", kTensorBoard), std::nullopt)}});
  pod["metadata"]["labels"][kRoleLabel] = kTensorBoard;
  return pod;
}

bool HasHighPriority(int32_t rank, double share) {
  // The margin keeps 10 * 0.3 from counting as more than 3.
  const auto among = [share](int32_t workers) { return std::ceil((workers * share) - 1e-9); };
  return among(rank + 1) > among(rank);
}

std::optional<launcher::EarlierNode> IdentifyPod(const Json& pod) {
  const std::optional<launcher::Role> role =
      launcher::ParseRole(TextAt(pod, {"metadata", "labels", kRoleLabel}));
  const std::vector<std::string> parts =
      absl::StrSplit(TextAt(pod, {"metadata", "annotations", kLaunchAnnotation}), '/');
  if (!role || role == launcher::Role::kMaster || parts.size() != 3) return std::nullopt;
  // The bound leaves room to add to it.
  const auto parse_count = [](const std::string& text, int32_t& count) {
    return absl::SimpleAtoi(text, &count) && count >= 0 && count < INT32_MAX / 2;
  };
  launcher::EarlierNode found = {{*role}};
  const bool sound = parse_count(TextAt(pod, {"metadata", "labels", kIdLabel}), found.node.id) &&
                     absl::SimpleAtoi(parts[0], &found.launch.incarnation) &&
                     parse_count(parts[1], found.launch.number) &&
                     parse_count(parts[2], found.launch.rank);
  const std::string replica = TextAt(pod, {"metadata", "labels", kReplicaLabel});
  if (!replica.empty() &&
      (!parse_count(replica, found.node.replica) || found.node.replica >= kReplicas)) {
    return std::nullopt;
  }
  return sound ? std::optional(found) : std::nullopt;
}

}  // namespace tensorkeep::kubernetes
