#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <cstdio>
#include <map>
#include <utility>

#include "base/system.h"
#include "host/platform/platform.h"
#include "host/platform/pod_messages.h"
#include "kubernetes/job/config_map.h"
#include "kubernetes/job/names.h"
#include "kubernetes/job/objects.h"
#include "kubernetes/job/pod_launcher.h"
#include "kubernetes/json.h"
#include "master/runtime/status_file.h"

namespace tensorkeep::host {
namespace {

namespace k8s = kubernetes;

absl::Status WithRbacAdvice(const absl::Status& status) {
  if (!absl::IsPermissionDenied(status)) return status;
  return {status.code(),
          absl::StrCat(status.message(),
                       "; give the master's service account the Role in deploy/rbac.yaml")};
}

// Runs nodes as pods, and talks to the job's owner through the job's ConfigMap.
class PodPlatform final : public Platform {
 public:
  PodPlatform(Console& console, Interruption& interruption, k8s::PodPlan plan)
      : console_(console), interruption_(interruption), plan_(std::move(plan)) {}

  ~PodPlatform() override {
    console_.DivertResult(nullptr);
    closing_.request_stop();
  }

  absl::Status Open() {
    TK_ASSIGN_OR_RETURN(api_, k8s::Api::ConnectInCluster(closing_.get_token()));
    const auto warn = [](const absl::Status& error) {
      // Not through the console, which is another thread's.
      std::fputs(absl::StrCat("warning: cannot publish the job's status or events: ",
                              WithRbacAdvice(error).message(), "\n")
                     .c_str(),
                 stderr);
    };
    TK_ASSIGN_OR_RETURN(
        config_map_,
        k8s::JobConfigMap::Open(*api_, plan_, {[this] { interruption_.Request(); }, warn}));
    plan_.SetConfigMapUid(k8s::UidOf(config_map_->inherited()));
    console_.DivertResult([this](const std::string& result) {
      console_.Say(kResultMark +
                   absl::StrReplaceAll(result, {{"\n", absl::StrCat("\n", kResultMark)}}));
      if (!hands_over()) config_map_->Set(k8s::kResultKey, result);
    });
    TK_RETURN_IF_ERROR(
        k8s::EnsureExists(*api_, k8s::Kind::kService, plan_.Service({launcher::Role::kMaster, 0})));
    TK_ASSIGN_OR_RETURN(launcher_, k8s::PodLauncher::Create(*api_, plan_));
    if (const std::optional<k8s::Json> pod = plan_.TensorBoard()) {
      const absl::Status started = k8s::EnsureExists(*api_, k8s::Kind::kPod, *pod);
      if (!started.ok()) console_.Say(absl::StrCat("warning: no TensorBoard: ", started.message()));
    }
    return absl::OkStatus();
  }

  launcher::NodeInfo Master() const override {
    return {.node = {launcher::Role::kMaster, 0},
            .pod = base::EnvironmentVariable(k8s::kPodVariable)};
  }

  job::Endpoints EndpointsOf(launcher::NodeId node, int32_t /*rank*/) const override {
    job::Endpoints endpoints = {
        .host = "0.0.0.0", .health_port = k8s::kHealthPort, .metrics_port = k8s::kMetricsPort};
    if (node.role == launcher::Role::kWorker) return endpoints;
    endpoints.advertised_host = k8s::ServiceHost(plan_.job(), api_->name_space(), node);
    endpoints.port = k8s::kRpcPort;
    return endpoints;
  }

  absl::StatusOr<launcher::Launcher*> OpenLauncher(const std::filesystem::path& /*logs*/) override {
    has_launched_ = true;
    return launcher_.get();
  }

  std::string LogOf(launcher::NodeId node) const override {
    const std::string pod = launcher_->PodOf(node);
    return "the log of " + (pod.empty() ? launcher::NodeName(node) : "pod " + pod);
  }

  std::string EarlierStatus() const override { return Inherited(k8s::kStatusKey); }

  std::optional<ExitCode> EarlierExitCode() const override {
    const std::optional<int> code = k8s::ExitCodeOn(config_map_->inherited());
    return code ? std::optional(static_cast<ExitCode>(*code)) : std::nullopt;
  }

  std::optional<int32_t> ScaledWorkers() const override {
    int32_t workers = 0;
    const bool scaled = absl::SimpleAtoi(Inherited(k8s::kWorkersKey), &workers);
    return scaled && workers >= 1 && workers <= job::kMaxWorkers ? std::optional(workers)
                                                                 : std::nullopt;
  }

  void SaveOnSigterm() override { interruption_.ExitOnSigterm(std::nullopt); }
  // A bucket that has never answered is more likely a mistake in the settings.
  void NoteOutage() override { awaits_bucket_ = has_launched_ || !EarlierStatus().empty(); }
  bool HasShardVolumes() const override { return !plan_.policy().shard_volume_size.empty(); }

  void Publish(const master::JobStatus& status) override {
    bool changed = std::exchange(has_news_, false);
    for (const master::Condition& condition : status.conditions) {
      // An earlier master has announced the conditions that predate this one.
      if (!condition.holds || condition.updated < started_) continue;
      absl::Time& announced = announced_[condition.type];
      if (std::exchange(announced, condition.updated) == condition.updated) continue;
      changed = true;
      config_map_->Announce(condition.type == master::ConditionType::kRestarting ||
                                condition.type == master::ConditionType::kFailed,
                            master::ConditionName(condition.type),
                            absl::StrCat(condition.reason, ": ", condition.message));
    }
    std::string text = master::EncodeStatus(status);
    if (text != published_) config_map_->Set(k8s::kStatusKey, text, /*urgent=*/changed);
    published_ = std::move(text);
  }

  void Publish(const master::StatusEvent& event) override {
    has_news_ |= !event.routine;
    if (event.warning) config_map_->Announce(/*warning=*/true, event.reason, event.message);
  }

  void TakeRequests(absl::FunctionRef<absl::Status(const master::ControlRequest&)> apply) override {
    config_map_->Serve([&](const std::string& text) -> absl::Status {
      TK_ASSIGN_OR_RETURN(const master::ControlRequest request, DecodeControlRequest(text));
      TK_RETURN_IF_ERROR(apply(request));
      if (const auto* scale = std::get_if<master::event::ScaleRequested>(&request)) {
        config_map_->Set(k8s::kWorkersKey, absl::StrCat(scale->workers));
      }
      return absl::OkStatus();
    });
  }

  void Ended(const master::JobOutcome& outcome) override { logs_are_spent_ = outcome.all_saved; }

  ExitCode Leave(ExitCode code) override {
    if (!hands_over()) {
      launcher_->Clean();
      if (const absl::Status deleted = DeleteClaims(); !deleted.ok()) {
        console_.Say(absl::StrCat("warning: the shards' volumes are left: ", deleted.message()));
      }
      config_map_->Flush();  // A result that is refused must not take the exit code with it.
      config_map_->Set(k8s::kExitCodeKey, absl::StrCat(static_cast<int>(code)));
    }
    config_map_->Flush();
    return hands_over() ? static_cast<ExitCode>(k8s::kHandedOverCode) : code;
  }

 private:
  // Whether the job was cut short, and the next master goes on with it.
  bool hands_over() const { return awaits_bucket_ || interruption_.preemption().stop_requested(); }

  std::string Inherited(const char* key) const {
    return k8s::TextAt(config_map_->inherited(), {"data", key});
  }

  absl::Status DeleteClaims() const {
    if (!logs_are_spent_ || !HasShardVolumes()) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(const auto claims, api_->List(k8s::Kind::kClaim, plan_.Claims()));
    for (const k8s::Json& claim : claims) {
      TK_RETURN_IF_ERROR(api_->Delete(k8s::Kind::kClaim, k8s::NameOf(claim), {}));
    }
    return absl::OkStatus();
  }

  Console& console_;
  Interruption& interruption_;
  k8s::PodPlan plan_;
  std::stop_source closing_;
  std::unique_ptr<k8s::Api> api_;
  std::unique_ptr<k8s::JobConfigMap> config_map_;
  std::unique_ptr<k8s::PodLauncher> launcher_;

  const absl::Time started_ = absl::Now();
  std::map<master::ConditionType, absl::Time> announced_;
  std::string published_;
  bool has_news_ = false;
  bool has_launched_ = false;
  bool awaits_bucket_ = false;
  bool logs_are_spent_ = false;  // A checkpoint has all that the shards' logs hold.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Platform>> OpenPodPlatform(Console& console,
                                                          Interruption& interruption) {
  // The job's pods go on, and the logs have every update, so there is nothing to wait for.
  interruption.ExitOnSigterm(k8s::kHandedOverCode);
  TK_ASSIGN_OR_RETURN(k8s::PodPlan plan,
                      k8s::PodPlan::Parse(base::EnvironmentVariable(k8s::kPlanVariable),
                                          base::EnvironmentVariable(k8s::kJobUidVariable)));
  auto platform = std::make_unique<PodPlatform>(console, interruption, std::move(plan));
  TK_RETURN_IF_ERROR(WithRbacAdvice(platform->Open()));
  return platform;
}

}  // namespace tensorkeep::host
